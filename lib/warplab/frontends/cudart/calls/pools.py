"""Memory that is allocated and freed in a stream's order, or by a graph. A pool keeps nothing back."""

import functools
from dataclasses import dataclass, field

from warplab.frontends.cudart.allocations import Allocation
from warplab.frontends.cudart.calls.memory import allocate_on_device, release, to_be_freed
from warplab.frontends.cudart.graph import Action
from warplab.frontends.cudart.runtime import Runtime
from warplab.frontends.cudart.table import Handles, NotThere, call, require
from warplab.frontends.cudart.values import Name, Ref


@dataclass
class Pool:
    gpu: int
    attributes: dict[str, int] = field(default_factory=dict)
    allocations: set[Allocation] = field(default_factory=set)  # that are alive, or have been lately
    most: int = 0

    def used(self) -> int:
        self.allocations = {item for item in self.allocations if not item.freed}
        return sum(item.size for item in self.allocations)

    def add(self, allocation: Allocation) -> None:
        self.allocations.add(allocation)
        self.most = max(self.most, self.used())


class Pools:
    def __init__(self) -> None:
        self.all = Handles[Pool]("memory pool", "cudaErrorInvalidValue")
        self.default = functools.cache(lambda gpu: self.all.add(Pool(gpu)))
        self.of_graphs = functools.cache(Pool)
        self.current: dict[int, int] = {}

    def of(self, gpu: int) -> int:
        return self.current.get(gpu) or self.default(gpu)


def allocation_in_graph(runtime: Runtime, size: int) -> tuple[int, Action]:
    """Its address is fixed from now on. It is alive from the node's turn until it is freed."""
    (allocation := allocate_on_device(runtime, size)).is_in_graph = True
    runtime.state(Pools).of_graphs(allocation.gpu).add(allocation)

    def allocate(_: int) -> None:
        if allocation.freed:
            allocation.freed = None
            runtime.state(Pools).of_graphs(allocation.gpu).add(runtime.allocations.add(allocation))

    return allocation.start, allocate


def freeing(runtime: Runtime, address: int) -> Action:
    return lambda _: release(runtime, to_be_freed(runtime, address, "device"))


@call("cudaMallocFromPoolAsync")
def allocate_from(runtime: Runtime, pointer: Ref, size: int, handle: int, stream: Ref) -> None:
    pool = runtime.state(Pools).all[handle]
    with runtime.driver.on_gpu(pool.gpu):
        if runtime.stream(stream) in runtime.captures:
            address, action = allocation_in_graph(runtime, size)
            runtime.enqueue(stream, "MemAlloc", action)
        elif size:
            pool.add(allocation := allocate_on_device(runtime, size))
            address = allocation.start
    pointer.set(address if size else 0)


@call("cudaMallocAsync")
def allocate(runtime: Runtime, pointer: Ref, size: int, stream: Ref) -> None:
    gpu = runtime.streams[stream].gpu if stream in runtime.streams else runtime.driver.gpu
    allocate_from(runtime, pointer, size, runtime.state(Pools).of(gpu), stream)


@call("cudaFreeAsync")
def free(runtime: Runtime, address: Ref, stream: Ref) -> None:
    if address:
        runtime.enqueue(stream, "MemFree", freeing(runtime, address))


@call("cudaDeviceGetDefaultMemPool")
def get_default_pool(runtime: Runtime, pool: Ref, gpu: int) -> None:
    pool.set(runtime.state(Pools).default(runtime.driver.require_gpu(gpu)))


@call("cudaDeviceGetMemPool")
def get_pool(runtime: Runtime, pool: Ref, gpu: int) -> None:
    pool.set(runtime.state(Pools).of(runtime.driver.require_gpu(gpu)))


@call("cudaDeviceSetMemPool")
def set_pool(runtime: Runtime, gpu: int, pool: Ref) -> None:
    require(runtime.state(Pools).all[pool].gpu == gpu, "That pool is another GPU's.")
    runtime.state(Pools).current[gpu] = pool


@call("cudaMemPoolCreate")
def create_pool(runtime: Runtime, pool: Ref, properties: Ref) -> None:
    if (location := properties.get().location).type != "cudaMemLocationTypeDevice":
        raise NotThere("pools of host memory")
    pool.set(runtime.state(Pools).all.add(Pool(runtime.driver.require_gpu(location.id))))


@call("cudaMemPoolDestroy")
def destroy_pool(runtime: Runtime, pool: Ref) -> None:
    pools = runtime.state(Pools)
    require(pool != pools.default(gpu := pools.all[pool].gpu), "A GPU's default pool stays.")
    if pools.all.pop(pool) and pools.current.get(gpu) == pool:
        del pools.current[gpu]


@call("cudaMemPoolTrimTo")
def trim_pool(runtime: Runtime, pool: Ref, _: int) -> None:
    runtime.state(Pools).all[pool]


def _typed(value: Ref, attribute: str) -> Ref:
    return value.to("int" if "Reuse" in attribute else "unsigned long long")


@call("cudaMemPoolSetAttribute")
def set_pool_attribute(runtime: Runtime, pool: Ref, attribute: Name, value: Ref) -> None:
    (found := runtime.state(Pools).all[pool]).attributes[attribute] = _typed(value, attribute).get()
    found.most = found.used() if attribute.endswith("High") else found.most


def _report(pool: Pool, attribute: str, value: Ref) -> None:
    amounts = {"Current": pool.used(), "High": pool.most}
    setting = pool.attributes.get(attribute, int("Reuse" in attribute))
    _typed(value, attribute).set(next((size for end, size in amounts.items() if attribute.endswith(end)), setting))


@call("cudaMemPoolGetAttribute")
def get_pool_attribute(runtime: Runtime, pool: Ref, attribute: Name, value: Ref) -> None:
    _report(runtime.state(Pools).all[pool], attribute, value)


@call("cudaDeviceGetGraphMemAttribute")
def get_graph_attribute(runtime: Runtime, gpu: int, attribute: Name, value: Ref) -> None:
    _report(runtime.state(Pools).of_graphs(runtime.driver.require_gpu(gpu)), attribute, value)


@call("cudaDeviceGraphMemTrim")
def trim_graphs(runtime: Runtime, gpu: int) -> None:
    runtime.driver.require_gpu(gpu)


@call("cudaMemPoolSetAccess")
def set_pool_access(runtime: Runtime, pool: Ref, descriptions: Ref, count: int) -> None:
    """It opens all of the pool's GPU to the peer."""
    driver, home = runtime.driver, runtime.state(Pools).all[pool].gpu
    for item in descriptions.all(count):
        with driver.on_gpu(item.location.id):
            if item.flags.number and driver.gpu != home and not driver.has_peer_access(home):
                driver.enable_peer_access(home)
