// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Bucket, DemandWindow, Load} from "../../contracts/libraries/DemandWindow.sol";
import {Proof} from "./Proof.sol";

/// @notice Invariant 7. Reads are of two one-second buckets, with one bucket archived and a later one open. Their
/// counts and epochs are free, so the ring may have come round any number of times between them.
contract WindowProofs is Proof {
    using DemandWindow for Bucket;
    using DemandWindow for DemandWindow.Window;

    uint256 private constant BUCKET_SECONDS = 1;
    uint256 private constant BUCKETS = 2;

    DemandWindow.Window private _window;

    function check_aBucketCountsItsOwnEpochAndSaturates(Bucket before, uint32 epoch, uint128 requests, uint128 units)
        external
        pure
    {
        bool same = before.epochOf() == epoch;
        uint256 allRequests = requests + (same ? before.requestsOf() : 0);
        uint256 allUnits = units + (same ? before.unitsOf() : 0);
        Bucket bucket = before.add(epoch, requests, units);
        assert(bucket.epochOf() == epoch);
        assert(bucket.requestsOf() == (allRequests < 2 ** 24 ? allRequests : 2 ** 24 - 1));
        assert(bucket.unitsOf() == (allUnits < 2 ** 40 ? allUnits : 2 ** 40 - 1));
    }

    function check_aBucketIsReadAtItsOwnAgeOnly(Bucket archived, Bucket open, bool openIsNewest) external {
        // halmos needs a known index into the result, so each case is a path of its own.
        if (openIsNewest) readAfter(archived, open, 0);
        else readAfter(archived, open, 1);
    }

    function check_anIdleWindowReadsZero(Bucket archived, Bucket open, uint32 idleSeconds) external {
        assume(idleSeconds >= BUCKETS);
        readAfter(archived, open, idleSeconds);
    }

    function readAfter(Bucket archived, Bucket open, uint256 idleSeconds) private {
        assume(archived.epochOf() < open.epochOf());
        _window.archive(archived, BUCKET_SECONDS);
        uint256 newest = open.epochOf() + idleSeconds;
        CHEATS.warp(newest);
        Load[] memory loads = _window.read(open, BUCKET_SECONDS, BUCKETS);
        for (uint256 age; age < BUCKETS; ++age) {
            Bucket expected;
            if (open.epochOf() + age == newest) expected = open;
            if (archived.epochOf() + age == newest) expected = archived;
            assert(loads[age].requests == expected.requestsOf() && loads[age].units == expected.unitsOf());
        }
    }
}
