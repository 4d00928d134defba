"""The one kind of error that users are meant to read."""


class UserError(ValueError):
    """Bad input or settings. The message names the cause and the remedy."""


class SettingError(UserError):
    """A setting that cannot work. Callers who know where it sits lengthen its key."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}")
        self.key, self.problem = key, problem

    def within(self, section: str) -> "SettingError":
        return SettingError(f"{section}.{self.key}", self.problem)
