"""Collects what a cut-over has to tell. All that one sentence is true of is listed under it once."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field


class Section(dict[str, list[str]]):
    def add(self, sentence: str, *names: str) -> None:
        """Does nothing if there are no names."""
        for name in names:
            self.setdefault(sentence, []).append(name)


@dataclass
class Report:
    done: Section = field(default_factory=Section)
    remarks: Section = field(default_factory=Section)
    lost: Section = field(default_factory=Section)
    refused: Section = field(default_factory=Section)

    def lines(self, *, is_dry_run: bool) -> Iterator[str]:
        first = "Would be done (nothing was changed)" if is_dry_run else "Done"
        titled = {first: self.done, "To check": self.remarks, "Not kept": self.lost, "Not moved": self.refused}
        for title, section in titled.items():
            yield from [f"{title}:"] if section else []
            for sentence, names in section.items():
                yield f"  {sentence}"
                listed = textwrap.wrap(
                    ", ".join(sorted(set(names))), 110, break_long_words=False, break_on_hyphens=False
                )
                yield from (f"      {line}" for line in listed)
