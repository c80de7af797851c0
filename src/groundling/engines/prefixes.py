"""The caches of recent texts, so that a system prompt, a document or a turn is read only once."""

import threading

from groundling.engines.base import Engine, KVCache, common_prefix

_MOST = 64  # texts, since each search looks at all


class Prefixes:
    """An LRU store of KV caches. Users who share one can time it to learn what others sent."""

    def __init__(self, model: Engine, megabytes: float) -> None:
        self._model, self.megabytes, self._lock = model, megabytes, threading.Lock()
        self._caches: list[KVCache] = []  # the least recently used first

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle it empty, so that each of Ray's actors fills its own."""
        return Prefixes, (self._model, self.megabytes)

    def find(self, ids: list[int]) -> KVCache | None:
        """Return the cache that shares the longest prefix with these tokens."""
        with self._lock:
            best = max(self._caches[::-1], key=lambda c: common_prefix(c.ids, ids), default=None)
            if best and 2 * common_prefix(best.ids, ids) >= len(best.ids):
                self._caches.sort(key=lambda cache: cache is best)
        return best and self._model.retained(best)

    def keep(self, cache: KVCache | None) -> None:
        """Store a cache, and evict its prefixes and the oldest caches that no longer fit."""
        if not (cache and self.megabytes and (kept := self._model.retained(cache))):
            return
        room = self.megabytes * 2**20
        if sum((held := dict(kept.memory)).values()) > room:
            return
        with self._lock:
            caches = [kept]
            for each in self._caches[::-1]:
                if common_prefix(each.ids, kept.ids) < len(each.ids):
                    held |= each.memory
                    if sum(held.values()) > room or len(caches) == _MOST:
                        break
                    caches.append(each)
            self._caches = caches[::-1]
