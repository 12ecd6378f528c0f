"""The base of the prebuilt nodes, whose work is written once for sync and async callers."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from wireloop.kernel.driver import drive
from wireloop.kernel.loops import drive_async
from wireloop.kernel.run import Run


class RunnableNode(Runnable[Any, Any]):
    @abstractmethod
    async def work(self, run: Run, input: Any, config: RunnableConfig | None) -> Any:
        """The node's result. Reach other Runnables through `call`."""

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        run = Run()
        return drive(self.work(run, input, config), run)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        run = Run()
        run.use_async()
        return await drive_async(self.work(run, input, config), run)


async def call(run: Run, runnable: Runnable[Any, Any], input: Any, config: RunnableConfig | None) -> Any:
    """Invoke `runnable` in the way that the node was invoked."""
    return await runnable.ainvoke(input, config) if run.is_async else runnable.invoke(input, config)


async def call_blocking(run: Run, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's plain function without holding up the event loop."""
    await run.off_loop()
    result = function(*arguments)
    if run.is_async:
        await run.on_loop()
    return result
