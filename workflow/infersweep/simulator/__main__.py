import asyncio
import resource
import sys
from argparse import Namespace
from contextlib import suppress

import uvloop

from infersweep.simulator.options import parse
from infersweep.simulator.router import SimRouter
from infersweep.simulator.wire import listen
from infersweep.simulator.worker import SimWorker


async def serve(options: Namespace) -> None:
    if options.role == "router":
        await listen(options.host, options.port, SimRouter(options).handle)
    else:
        worker = SimWorker(options)
        await asyncio.gather(
            worker.batcher.run(), listen(options.host, options.port, worker.handle)
        )


def main() -> None:
    try:
        options = parse(sys.argv[1:])
    except ValueError as error:
        sys.exit(str(error))
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with suppress(KeyboardInterrupt):
        uvloop.run(serve(options))


main()
