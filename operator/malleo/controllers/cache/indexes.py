"""How the cache stores views of objects, and how readers learn that a view has changed.

A reconciler reads through a Reader, and is woken when something that it has read changes. So an
event costs only as many passes as there are workloads that depend on the object.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)
View = TypeVar("View")

FEW_READERS = 8
"""A change that concerns more readers than this is not urgent for any of them."""


class WorkloadKey(NamedTuple):
    kind: str
    namespace: str
    name: str
    uid: str = ""
    """Set only for a kind whose successive objects of one name must be told apart by their pods."""


class Subscriptions:
    def __init__(self) -> None:
        self.readers: dict[tuple[object, Hashable], set[Reader]] = {}
        """By index and key."""
        self._followers: defaultdict[object, list[Callable[[Any], None]]] = defaultdict(list)

    def follow(self, index: "Index[Key, View]", handler: Callable[[Key], None]) -> None:
        """Calls the handler with the key of every change in the index."""
        self._followers[index].append(handler)

    def notify(self, index: object, key: Hashable) -> None:
        readers = self.readers.pop((index, key), ())
        for reader in readers:
            reader.notify((index, key), urgent=len(readers) <= FEW_READERS)
        for handler in self._followers[index]:
            handler(key)


class Index(Generic[Key, View]):
    """Views of objects by key and UID. One object can be under several keys."""

    def __init__(self, subscriptions: Subscriptions) -> None:
        self._subscriptions = subscriptions
        self._views: dict[Key, dict[str, View]] = {}
        self._keys: dict[str, tuple[Key, ...]] = {}

    def __iter__(self) -> Iterator[Key]:
        return iter(self._views)

    def of(self, key: Key) -> Mapping[str, View]:
        return self._views.get(key, {})

    def get(self, uid: str) -> View | None:
        return self._views[keys[0]][uid] if (keys := self._keys.get(uid)) else None

    def keys_of(self, uid: str) -> tuple[Key, ...]:
        return self._keys.get(uid, ())

    def put(self, uid: str, view: View, *keys: Key) -> None:
        if self._keys.get(uid) != keys:
            self.remove(uid)
        elif self.get(uid) == view:
            return
        self._keys[uid] = keys
        for key in keys:
            self._views.setdefault(key, {})[uid] = view
        for key in keys:
            self._subscriptions.notify(self, key)

    def remove(self, uid: str) -> None:
        for key in self._keys.pop(uid, ()):
            del self._views[key][uid]
            if not self._views[key]:
                del self._views[key]
            self._subscriptions.notify(self, key)


class Reader:
    """Each read subscribes to the next change under that key, and to no later change."""

    def __init__(self, subscriptions: Subscriptions, changed: Callable[[bool], None]) -> None:
        """`changed` is told whether the change is urgent."""
        self._readers = subscriptions.readers
        self._changed: Callable[[bool], None] | None = changed
        self._topics: set[tuple[object, Hashable]] = set()

    def all(self, index: Index[Key, View], key: Key) -> Mapping[str, View]:
        if self._changed and (topic := (index, key)) not in self._topics:
            self._topics.add(topic)
            self._readers.setdefault(topic, set()).add(self)
        return index.of(key)

    def one(self, index: Index[Key, View], key: Key) -> View | None:
        return next(iter(self.all(index, key).values()), None)

    def notify(self, topic: tuple[object, Hashable], urgent: bool) -> None:
        self._topics.discard(topic)
        if self._changed:
            self._changed(urgent)

    def close(self) -> None:
        self._changed = None
        for topic in self._topics:
            if (readers := self._readers.get(topic)) is not None:
                readers.discard(self)
                if not readers:
                    del self._readers[topic]
