// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

/// @notice The demand of one stretch of time. Counts saturate; they never wrap or revert.
/// @dev | 32 bits epoch (time / length of the stretch) | 24 bits requests | 40 bits units |
type Bucket is uint96;

/// @notice Requests, and the work units that they declared.
struct Load {
    uint256 requests;
    uint256 units;
}

/// @notice Counts demand in a ring of time buckets, which age out by the clock alone.
/// @dev The queue keeps the newest ("open") bucket, in a word that it writes anyway. It enters the ring only when a
/// later bucket opens, so most requests touch no storage here.
library DemandWindow {
    uint256 internal constant MAX_BUCKETS = 96;
    /// @dev Two days back from any hour ahead, and the hour in progress.
    uint256 private constant PROFILE_HOURS = 50;

    struct Window {
        Bucket[MAX_BUCKETS] ring;
        Bucket[PROFILE_HOURS] profile;
    }

    /// @notice Stores a bucket that is no longer the open one. Each is stored once, in order of time.
    function archive(Window storage self, Bucket bucket, uint256 bucketSeconds) internal {
        self.ring[epochOf(bucket) % MAX_BUCKETS] = bucket;
        uint256 hour = epochOf(bucket) * bucketSeconds / 1 hours;
        Bucket total = self.profile[hour % PROFILE_HOURS];
        self.profile[hour % PROFILE_HOURS] = add(total, hour, requestsOf(bucket), unitsOf(bucket));
    }

    /// @notice The last `count` buckets, the one in progress first. One in which nothing was recorded is 0.
    function recent(Window storage self, Bucket open, uint256 bucketSeconds, uint256 count)
        internal
        view
        returns (Bucket[] memory buckets)
    {
        buckets = new Bucket[](count);
        uint256 newest = block.timestamp / bucketSeconds;
        uint256 openEpoch = epochOf(open);
        // Buckets newer than the open one are empty, which spares an idle pool the reads.
        uint256 age = Math.saturatingSub(newest, openEpoch);
        if (age >= count) return buckets;
        buckets[age] = open;
        // An age beyond the start of time wraps to an epoch that no bucket has.
        unchecked {
            while (++age < count) {
                Bucket bucket = self.ring[(newest - age) % MAX_BUCKETS];
                if (epochOf(bucket) == newest - age) buckets[age] = bucket;
            }
        }
    }

    /// @notice `recent`, unpacked.
    function read(Window storage self, Bucket open, uint256 bucketSeconds, uint256 count)
        internal
        view
        returns (Load[] memory loads)
    {
        Bucket[] memory buckets = recent(self, open, bucketSeconds, count);
        loads = new Load[](count);
        for (uint256 age; age < count; ++age) {
            loads[age] = Load(requestsOf(buckets[age]), unitsOf(buckets[age]));
        }
    }

    /// @notice The load to expect in the hour around `time`: the lesser of that hour on the two days before,
    /// so that one day's spike rents nothing the next. A bucket counts towards the hour in which it began.
    function forecast(Window storage self, Bucket open, uint256 bucketSeconds, uint256 time)
        internal
        view
        returns (Load memory)
    {
        if (time < 2 days) return Load(0, 0);
        Bucket yesterday = hourTotal(self, open, bucketSeconds, time / 1 hours - 24);
        Bucket dayBefore = hourTotal(self, open, bucketSeconds, time / 1 hours - 48);
        return
            Load(
                Math.min(requestsOf(yesterday), requestsOf(dayBefore)), Math.min(unitsOf(yesterday), unitsOf(dayBefore))
            );
    }

    function hourTotal(Window storage self, Bucket open, uint256 bucketSeconds, uint256 hour)
        private
        view
        returns (Bucket)
    {
        Bucket total = self.profile[hour % PROFILE_HOURS];
        if (epochOf(open) * bucketSeconds / 1 hours == hour) return add(total, hour, requestsOf(open), unitsOf(open));
        return epochOf(total) == hour ? total : Bucket.wrap(0);
    }

    /// @dev What `bucket` holds is kept only if it belongs to `epoch`.
    function add(Bucket bucket, uint256 epoch, uint256 requests, uint256 units) internal pure returns (Bucket) {
        if (epochOf(bucket) == epoch) {
            requests += requestsOf(bucket);
            units += unitsOf(bucket);
        }
        return Bucket.wrap(
            uint96(epoch << 64 | Math.min(requests, type(uint24).max) << 40 | Math.min(units, type(uint40).max))
        );
    }

    function epochOf(Bucket bucket) internal pure returns (uint256) {
        return Bucket.unwrap(bucket) >> 64;
    }

    function requestsOf(Bucket bucket) internal pure returns (uint256) {
        return uint24(Bucket.unwrap(bucket) >> 40);
    }

    function unitsOf(Bucket bucket) internal pure returns (uint256) {
        return uint40(Bucket.unwrap(bucket));
    }
}
