"""Follows whether answers are complete, and logs when that changes."""

import asyncio
import logging

from tickstats._service.market import Market, Status
from tickstats._service.settings import Settings

_CHECK_EVERY_S = 0.5
# Reasons and warnings hold changing numbers, so their text cannot tell what is news.
_REPEAT_REASON_CHECKS = 10
_REPEAT_WARNING_CHECKS = 600

logger = logging.getLogger("tickstats")


class Watch:
    def __init__(self, settings: Settings, market: Market) -> None:
        self._settings = settings
        self._market = market
        self.has_replayed = False

    async def check(self) -> Status:
        status = await self._market.status()
        self.has_replayed = self.has_replayed or status.standing.phase == "following"
        return status

    async def run(self) -> None:
        was_ready = False
        checks_unready = checks_warned = 0
        while True:
            await asyncio.sleep(_CHECK_EVERY_S)
            standing, warnings, _ = await self.check()
            reason = standing.shortfall(self._settings)
            if reason is None and not was_ready:
                logger.info("Ready: answers are complete")
            if reason and checks_unready % _REPEAT_REASON_CHECKS == 0:
                level = logging.WARNING if was_ready or checks_unready else logging.INFO
                logger.log(level, "Not ready: %s", reason)
            was_ready = reason is None
            checks_unready = 0 if was_ready else checks_unready + 1

            if checks_warned % _REPEAT_WARNING_CHECKS == 0:
                for warning in warnings:
                    logger.warning("%s", warning)
            checks_warned = checks_warned + 1 if warnings else 0
