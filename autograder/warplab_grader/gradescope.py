"""What Gradescope runs for each submission. Bundles name this module, so it must keep its name."""

from warplab_grader.platforms.gradescope import main

if __name__ == "__main__":
    main()
