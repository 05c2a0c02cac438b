"""The outcome of a check."""

from typing import Literal

from . import _core


class Report(str):
    """A verdict. It is true only if it passed, and its text is the findings.

    It is a str because pytest prints only those in full, as in `assert report, report`.
    """

    __slots__ = ("_own",)
    _own: _core.Report

    def __new__(cls, own: _core.Report) -> "Report":
        self = super().__new__(cls, own.text)
        self._own = own
        return self

    @property
    def passed(self) -> bool:
        """False for a run that failed, and for one that could not judge."""
        return self.verdict == "passed"

    @property
    def verdict(self) -> Literal["passed", "failed", "unjudged"]:
        """As the command's exit statuses 0, 1 and 2."""
        return self._own.verdict

    @property
    def kinds(self) -> list[str]:
        """The kinds of fault found, most likely first; empty on a pass."""
        return self._own.kinds

    @property
    def cause(self) -> str:
        """One sentence for a person; empty on a pass."""
        return self._own.cause

    @property
    def advice(self) -> str:
        """A declaration under which a failed kernel is right, such as "path=tf32"; or empty."""
        return self._own.advice

    @property
    def invariant(self) -> bool | None:
        """With `invariant=True`: whether bits stayed the same across batch sizes and padding.

        It has no part in `passed`. None if it was not checked.
        """
        return self._own.invariant

    @property
    def not_covered(self) -> list[str]:
        """Skipped and mistrusted cases, and the guards and probes that could not apply."""
        return self._own.not_covered

    @property
    def counts(self) -> dict[str, int]:
        """How many cases passed, failed, were unsupported and were mistrusted."""
        return self._own.counts

    def to_json(self) -> str:
        """What the command's --json writes."""
        return self._own.to_json()

    def to_junit(self) -> str:
        """What the command's --junit writes."""
        return self._own.to_junit()

    def to_html(self) -> str:
        """What the command's --html writes."""
        return self._own.to_html()

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<Report {': '.join(filter(None, [self.verdict, *self.kinds[:1], self.cause]))}>"
