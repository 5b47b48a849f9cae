// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {CHUNK_BITS, IRequestQueue} from "../interfaces/IRequestQueue.sol";
import {Bounds} from "../libraries/Bounds.sol";
import {SlotPolicy} from "../libraries/SlotPolicy.sol";
import {SortedList} from "../libraries/SortedList.sol";
import {QueueBook} from "./QueueBook.sol";
import {ClaimWord, RequestWord} from "./TicketWords.sol";

/// @notice Hands waiting tickets to leases, in the order that `SlotPolicy` sets.
abstract contract QueueClaims is QueueBook {
    using SortedList for SortedList.Links;

    /// @dev The state of one call to `_grant`.
    struct Round {
        uint256 heldInteractive;
        uint256 heldBatch;
        uint256 credit;
        uint256 unclaimed; // Live interactive requests.
        uint256 chunksLeft;
        uint256 skipsLeft;
    }

    uint256 private constant MAX_GRANTS = 256;
    /// @dev Dead retries and dead jobs that one call clears from the front of the lanes.
    uint256 private constant MAX_SKIPS = 8;
    /// @dev Bounds how long a refund can be held up.
    uint256 private constant MAX_CLAIM_SECONDS = 1 days;

    Serving internal _serving;
    mapping(uint256 lease => Holding) internal _holdings;

    /// @inheritdoc IRequestQueue
    function setServing(Serving memory serving) external restricted {
        _setServing(serving);
    }

    /// @inheritdoc IRequestQueue
    function getServing() external view returns (Serving memory) {
        return _serving;
    }

    /// @inheritdoc IRequestQueue
    function getHolding(uint32 lease) external view returns (Holding memory) {
        return _holdings[lease];
    }

    /// @inheritdoc IRequestQueue
    function heldClaims(uint32 lease) external view returns (uint256) {
        Holding storage holding = _holdings[lease];
        // Together they are at most 8,192.
        unchecked {
            return holding.interactive + holding.batch;
        }
    }

    function _setServing(Serving memory serving) internal {
        Bounds.check("reservedSlots", serving.reservedSlots, 0, 1023);
        Bounds.check("batchQuota", serving.batchQuota, 0, 1024);
        Bounds.check("interactiveWeight", serving.interactiveWeight, 1, 100);
        Bounds.check("batchWeight", serving.batchWeight, 0, 100);
        Bounds.check("holdMultiple", serving.holdMultiple, 1, 8);
        Bounds.check("maxRetries", serving.maxRetries, 0, 10);
        Bounds.check("claimSeconds", serving.claimSeconds, 2, 1 hours);
        Bounds.check("secondsPerThousandUnits", serving.secondsPerThousandUnits, 1, 1 hours);
        _serving = serving;
        emit ServingSet(serving);
    }

    /// @dev Grants tickets to a lease of `slots` slots, which the caller has found fit to claim.
    function _grant(uint32 lease, Holding storage holding, uint256 slots, uint256 most, uint256 mostChunks)
        internal
        returns (Grant[] memory grants)
    {
        Round memory round = Round(0, 0, 0, _liveUnclaimed(), mostChunks, MAX_SKIPS);
        (round.heldInteractive, round.heldBatch, round.credit) = (holding.interactive, holding.batch, holding.credit);
        SlotPolicy.Limits memory limits = _limits(slots);
        grants = new Grant[](Math.min(Math.min(most, MAX_GRANTS), limits.slots));
        uint256 count;
        for (; count < grants.length; ++count) {
            uint256 id = _next(limits, round);
            if (id == 0) break;
            Grant memory grant = grants[count];
            (grant.id, grant.expiry) = (id, _hold(id, lease));
        }

        _interactive.unclaimed = uint16(round.unclaimed);
        (holding.interactive, holding.batch, holding.credit) =
        (uint16(round.heldInteractive), uint16(round.heldBatch), uint16(round.credit));
        // Only shortens an array that this function allocated.
        assembly ("memory-safe") {
            mstore(grants, count)
        }
        if (count != 0) emit Claimed(lease, grants);
    }

    /// @dev Takes the next ticket out of its lane. Returns 0 if the lease may have none.
    function _next(SlotPolicy.Limits memory limits, Round memory round) private returns (uint256) {
        bool retryWaits = _interactive.hasRetries;
        if (retryWaits) {
            // Live requests may wait behind dead retries, so nothing is granted until those are cleared.
            if (!_clearDeadRetries(false, round)) return 0;
            retryWaits = _interactive.hasRetries;
        }
        bool requestWaits = retryWaits || round.unclaimed != 0;
        // Under strict priority a waiting request wins whatever the batch lane holds, so that goes unread.
        bool chunkWaits = round.chunksLeft != 0 && (!requestWaits || limits.batchWeight != 0) && _batchWaits(round);
        SlotPolicy.Choice choice;
        (choice, round.credit) =
            SlotPolicy.choose(limits, round.heldInteractive, round.heldBatch, requestWaits, chunkWaits, round.credit);
        if (choice == SlotPolicy.Choice.Nothing) return 0;

        // The policy keeps what is held under 8,192, and chooses only a lane in which something waits.
        unchecked {
            if (choice == SlotPolicy.Choice.Interactive) {
                ++round.heldInteractive;
                return retryWaits ? _popRetry(false) : _interactive.lastId - --round.unclaimed;
            }
            ++round.heldBatch;
            --round.chunksLeft;
            return _batch.retries != 0 ? _popRetry(true) : _cutChunk();
        }
    }

    function _hold(uint256 id, uint32 lease) private returns (uint256 expiry) {
        ClaimWord held = _claim(id);
        uint256 timeLimit = _serving.claimSeconds;
        // Units are under 2 ** 32 and the settings under 2 ** 16.
        unchecked {
            if (_isChunk(id) || !held.isBlank()) {
                RequestWord request = _isChunk(id) ? _chunk(id) : _request(id);
                uint256 units = uint256(request.inputs()) * request.units();
                if (_isChunk(id) || units > SHORT_REQUEST_UNITS) {
                    timeLimit += Math.ceilDiv(units * _serving.secondsPerThousandUnits, 1000);
                    timeLimit = Math.min(timeLimit, MAX_CLAIM_SECONDS);
                }
            }
            expiry = block.timestamp + timeLimit;
        }
        _setClaim(id, held.granted(lease, uint32(expiry)));
    }

    /// @dev Takes the next chunk from the oldest open job.
    function _cutChunk() private returns (uint256 chunk) {
        uint32 id = _openJobs.next(0);
        Job storage job = _jobs[id];
        (uint256 chunkSize, uint256 unclaimed) = (job.chunkSize, job.unclaimed);
        chunk = uint256(id) << CHUNK_BITS | (job.inputs - unclaimed) / chunkSize;
        job.unclaimed = uint24(Math.saturatingSub(unclaimed, chunkSize));
        if (unclaimed <= chunkSize) _leaveLane(id);
    }

    /// @dev Whether the batch lane has a live ticket at its front, after clearing what dead ones the round may.
    function _batchWaits(Round memory round) private returns (bool) {
        if (_batch.retries != 0) {
            if (!_clearDeadRetries(true, round)) return false;
            if (_batch.retries != 0) return true;
        }
        while (_batch.openJobs != 0) {
            uint32 id = _openJobs.next(0);
            if (_jobs[id].deadline >= block.timestamp) return true;
            if (round.skipsLeft == 0) break;
            --round.skipsLeft;
            _refundUnclaimed(id);
        }
        return false;
    }

    /// @dev Dead retries stay open for `expire`, which may have a callback to run.
    /// @return cleared Whether the next retry, if there is one, is live.
    function _clearDeadRetries(bool isChunk, Round memory round) private returns (bool cleared) {
        while (_retries[isChunk].length != 0) {
            if (_request(_lastRetry(isChunk)).deadline() >= block.timestamp) break;
            if (round.skipsLeft == 0) return false;
            --round.skipsLeft;
            _popRetry(isChunk);
        }
        return true;
    }

    function _popRetry(bool isChunk) private returns (uint256 id) {
        id = _lastRetry(isChunk);
        _removeRetry(id);
    }

    function _lastRetry(bool isChunk) private view returns (uint256) {
        return _retries[isChunk][_retries[isChunk].length - 1];
    }

    function _limits(uint256 slots) private view returns (SlotPolicy.Limits memory limits) {
        uint256 multiple = _serving.holdMultiple;
        // Each product is of a 16-bit count and an 8-bit multiple.
        unchecked {
            limits.slots = slots * multiple;
            limits.reserved = _serving.reservedSlots * multiple;
            limits.batchQuota = _serving.batchQuota * multiple;
        }
        limits.interactiveWeight = _serving.interactiveWeight;
        limits.batchWeight = _serving.batchWeight;
    }
}
