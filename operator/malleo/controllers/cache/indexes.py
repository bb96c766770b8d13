"""The two ways in which the mirror keeps what it sees."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from malleo.api.objects import Json

Key = TypeVar("Key")
View = TypeVar("View")


class Store:
    """The small kinds are kept whole, by namespace (None if cluster-wide) and name."""

    def __init__(self, changed: Callable[[Json], None]) -> None:
        self._changed = changed
        self._objects: defaultdict[str | None, dict[str, Json]] = defaultdict(dict)

    def get(self, namespace: str | None, name: str) -> Json | None:
        return self._objects.get(namespace, {}).get(name)

    def all(self, namespace: str | None) -> list[Json]:
        return list(self._objects.get(namespace, {}).values())

    def everywhere(self) -> Iterator[Json]:
        return (obj for objects in self._objects.values() for obj in objects.values())

    def put(self, obj: Json) -> None:
        meta = obj["metadata"]
        meta.pop("managedFields", None)
        self._objects[meta.get("namespace")][meta["name"]] = obj
        self._changed(obj)

    def remove(self, obj: Json) -> None:
        meta = obj["metadata"]
        self._objects[meta.get("namespace")].pop(meta["name"], None)
        self._changed(obj)


class PodIndex(Generic[Key, View]):
    """Views of pods and the like, by what they belong to and by UID."""

    def __init__(self) -> None:
        self.changed: Callable[[Key], None] = lambda key: None
        self._views: dict[Key, dict[str, View]] = {}
        self._keys: dict[str, Key] = {}

    def __iter__(self) -> Iterator[Key]:
        return iter(self._views)

    def of(self, key: Key) -> dict[str, View]:
        return self._views.get(key, {})

    def put(self, key: Key, uid: str, view: View) -> None:
        if self._keys.get(uid, key) != key:
            self.remove(uid)
        if self.of(key).get(uid) != view:
            self._views.setdefault(key, {})[uid] = view
            self._keys[uid] = key
            self.changed(key)

    def remove(self, uid: str) -> None:
        if (key := self._keys.pop(uid, None)) is not None:
            del self._views[key][uid]
            if not self._views[key]:
                del self._views[key]
            self.changed(key)
