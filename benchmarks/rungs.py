"""Each reference ladder: every rung's modelled time, its gain over the rung before, and its bound."""

from warplab.exercises.course.ladders import families, timed_arrays, timed_exercise
from warplab.exercises.plans.references import run_reference


def main() -> None:
    for name, family in families():
        arrays, before, device = timed_arrays(name), None, timed_exercise(name).device
        print(f"{name} on {device}: {', '.join(str(array.shape) for array in arrays)}")
        for rung in family.LADDER:
            replay = run_reference(rung, *arrays, device=device)
            gain = f"{before / replay.seconds:.2f}x" if before else ""
            bound = max(replay.launches, key=lambda launch: launch.seconds).bound
            print(f"  {rung.__name__:<20} {replay.seconds * 1e6:8,.1f} µs modelled {gain:>7}  {bound}")
            before = replay.seconds


if __name__ == "__main__":
    main()
