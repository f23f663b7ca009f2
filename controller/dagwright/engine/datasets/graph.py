"""Relates a set of pipelines to each other through their datasets, for `lineage`, `lint` and backfills."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from dagwright.api.fields import Key
from dagwright.api.needs import key_in
from dagwright.engine.datasets.lineage import Edges


class Member(NamedTuple):
    """Stands for a pipeline. Each field lists datasets."""

    produces: Sequence[Key]
    needs: Sequence[Key]
    triggered_by: Sequence[Key]

    @classmethod
    def of(cls, namespace: str, *fields: Iterable[str]) -> "Member":
        return cls(*(list(dict.fromkeys(key_in(namespace, name) for name in field)) for field in fields))

    @property
    def reads(self) -> list[Key]:
        return list(dict.fromkeys([*self.needs, *self.triggered_by]))


class DataGraph:
    def __init__(self, members: Mapping[Key, Member]) -> None:
        self.members = {key: each for key, each in sorted(members.items()) if any(each)}
        self.producers: defaultdict[Key, list[Key]] = defaultdict(list)
        self.readers: defaultdict[Key, list[Key]] = defaultdict(list)
        for key, member in self.members.items():
            for dataset in member.produces:
                self.producers[dataset].append(key)
            for dataset in member.reads:
                self.readers[dataset].append(key)

    @property
    def edges(self) -> Edges:
        return {
            key: {producer: dataset for dataset in member.reads for producer in self.producers.get(dataset, ())}
            for key, member in self.members.items()
        }

    def _reached(self, pipelines: Iterable[Key], *, is_downstream: bool) -> set[Key]:
        found, seen = set(pipelines), set[Key]()
        for key in (waiting := list(found)):
            for dataset in set(self.members[key].produces if is_downstream else self.members[key].reads) - seen:
                seen.add(dataset)
                further = set((self.readers if is_downstream else self.producers).get(dataset, ())) - found
                found |= further
                waiting += further
        return found

    def upstream(self, pipelines: Iterable[Key]) -> set[Key]:
        """Returns these and all that they are made from."""
        return self._reached(pipelines, is_downstream=False)

    def downstream(self, pipelines: Iterable[Key]) -> set[Key]:
        """Returns these and all that are made from them."""
        return self._reached(pipelines, is_downstream=True)

    def around(self, datasets: set[Key], pipelines: set[Key]) -> tuple["DataGraph", set[Key]]:
        """Returns the part of the graph that is upstream or downstream of these, and its datasets."""
        upstream = self.upstream(pipelines.union(*(self.producers.get(key, ()) for key in datasets)))
        downstream = self.downstream(pipelines.union(*(self.readers.get(key, ()) for key in datasets)))
        shown = datasets.union(*(self.members[key].reads for key in upstream))
        shown.update(*(self.members[key].produces for key in downstream))

        def narrowed(member: Member) -> Member:
            return Member(*([each for each in field if each in shown] for field in member))

        return DataGraph({key: narrowed(self.members[key]) for key in upstream | downstream}), shown
