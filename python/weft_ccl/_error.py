_CODES = ("device", "system", "internal", "invalid_argument", "invalid_usage", "remote")
INVALID_ARGUMENT = 1 + _CODES.index("invalid_argument")


class Error(RuntimeError):
    """What Weft raises. `code` is a name from docs/api.md, and `lost_rank` the rank that died or left, if one did."""

    def __init__(self, message: str, code: int = INVALID_ARGUMENT, lost_rank: int = -1) -> None:
        super().__init__(message)
        self.code = _CODES[code - 1]
        self.lost_rank = lost_rank if lost_rank >= 0 else None
