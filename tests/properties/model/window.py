"""A plain count of demand, which forgets nothing."""

from collections import Counter

MOST_REQUESTS, MOST_UNITS = 2**24 - 1, 2**40 - 1


class Window:
    def __init__(self, settings):
        self.seconds, self.count = settings.bucket_seconds, settings.bucket_count
        self.requests, self.units = Counter(), Counter()

    def record(self, now, is_batch, requests, units):
        bucket = now // self.seconds
        keys = [(is_batch, bucket)]
        if not is_batch:
            keys.append(("hour", bucket * self.seconds // 3600))
        for key in keys:
            self.requests[key] += requests
            self.units[key] += units

    def loads(self, now, is_batch):
        return [self._load((is_batch, now // self.seconds - age)) for age in range(self.count)]

    def forecast(self, time):
        days = [self._load(("hour", time // 3600 - hours)) for hours in (24, 48)]
        return tuple(map(min, *days))

    def _load(self, key):
        return min(self.requests[key], MOST_REQUESTS), min(self.units[key], MOST_UNITS)
