"""All that the API and the commands know of the service. import-linter keeps it so."""

from tickstats._decode.posted import NotAnObject
from tickstats._decode.values import DECIMAL_TEXT, BadField
from tickstats._engine.figures import (
    MAX_DECIMALS,
    Bar,
    InstrumentStatistics,
    RoundedStatistics,
    Snapshot,
    Statistics,
    rounded_statistics_of,
    statistics_of,
)
from tickstats._engine.queries import MAX_BARS, BarsOf, Ranking, Subject, Totals, Watchlist
from tickstats._engine.ranking import FILTER_PATTERN, SORTS, Filter, Order
from tickstats._engine.span import BadQueryError, Edges, Session, Span, Window
from tickstats._service.group import Group
from tickstats._service.market import Status
from tickstats._service.offsets import Offsets
from tickstats._service.outcomes import LatestRejects
from tickstats._service.progress import Completeness, Loading, PartitionReport
from tickstats._service.recalls import TooBusyError
from tickstats._service.service import Answer, Gauges, Service
from tickstats._service.settings import Settings
from tickstats._service.trust import PEER_PATH, SIGNATURE_HEADER, UntrustedError
from tickstats._service.writes import (
    MaybeWrittenError,
    NotWrittenError,
    TooFarAheadError,
    TooOldError,
)

__all__ = [
    "DECIMAL_TEXT",
    "FILTER_PATTERN",
    "MAX_BARS",
    "MAX_DECIMALS",
    "PEER_PATH",
    "SIGNATURE_HEADER",
    "SORTS",
    "Answer",
    "BadField",
    "BadQueryError",
    "Bar",
    "BarsOf",
    "Completeness",
    "Edges",
    "Filter",
    "Gauges",
    "Group",
    "InstrumentStatistics",
    "LatestRejects",
    "Loading",
    "MaybeWrittenError",
    "NotAnObject",
    "NotWrittenError",
    "Offsets",
    "Order",
    "PartitionReport",
    "Ranking",
    "RoundedStatistics",
    "Service",
    "Session",
    "Settings",
    "Snapshot",
    "Span",
    "Statistics",
    "Status",
    "Subject",
    "TooBusyError",
    "TooFarAheadError",
    "TooOldError",
    "Totals",
    "UntrustedError",
    "Watchlist",
    "Window",
    "rounded_statistics_of",
    "statistics_of",
]
