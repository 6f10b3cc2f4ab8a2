"""A TCP relay on loopback, which a test can cut or slow down."""

import asyncio
import contextlib
import threading


class Relay:
    def __init__(self, listen, target):
        self.delay_s = 0.0  # of each response
        self.connections = 0
        self._target = target
        self._is_cut = False
        self._writers = set()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._join, *listen))
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def cut(self):
        """Connections are reset, and so are new ones until `mend`."""
        self._is_cut = True
        self._loop.call_soon_threadsafe(lambda: [w.transport.abort() for w in self._writers])

    def mend(self):
        self._is_cut = False

    def close(self):
        async def end():
            self._server.close()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

        self.cut()
        asyncio.run_coroutine_threadsafe(end(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _join(self, reader, writer):
        self.connections += 1
        writers = {writer}
        with contextlib.suppress(OSError):
            if not self._is_cut:
                target_reader, target_writer = await asyncio.open_connection(*self._target)
                writers.add(target_writer)
            if not self._is_cut:
                self._writers |= writers
                await asyncio.gather(
                    self._copy(reader, target_writer, lambda: 0),
                    self._copy(target_reader, writer, lambda: self.delay_s),
                )
        self._writers -= writers
        for one in writers:
            one.close()

    async def _copy(self, reader, writer, delay_s):
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 20):
                await asyncio.sleep(delay_s())
                writer.write(data)
                await writer.drain()
        writer.close()
