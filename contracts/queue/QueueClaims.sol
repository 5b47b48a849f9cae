// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {CHUNK_BITS, IRequestQueue} from "../interfaces/IRequestQueue.sol";
import {Bounds} from "../libraries/Bounds.sol";
import {SlotPolicy} from "../libraries/SlotPolicy.sol";
import {SortedList} from "../libraries/SortedList.sol";
import {QueueBook} from "./QueueBook.sol";

/// @notice Hands waiting tickets to leases, in the order that `SlotPolicy` sets.
abstract contract QueueClaims is QueueBook {
    using SortedList for SortedList.List;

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
    function _grant(uint32 lease, uint256 slots, uint256 most, uint256 mostChunks)
        internal
        returns (Grant[] memory grants)
    {
        Holding storage holding = _holdings[lease];
        Round memory round =
            Round(holding.interactive, holding.batch, holding.credit, _liveUnclaimed(), mostChunks, MAX_SKIPS);
        SlotPolicy.Limits memory limits = _limits(slots);
        grants = new Grant[](Math.min(Math.min(most, MAX_GRANTS), limits.slots));
        uint256 count;
        while (count < grants.length) {
            // Live requests may wait behind dead retries, so nothing is granted until those are cleared.
            if (_interactive.hasRetries && !_clearDeadRetries(false, round)) break;
            SlotPolicy.Choice choice;
            (choice, round.credit) = SlotPolicy.choose(
                limits,
                round.heldInteractive,
                round.heldBatch,
                round.unclaimed != 0 || _interactive.hasRetries,
                round.chunksLeft != 0 && _batchWaits(round),
                round.credit
            );
            if (choice == SlotPolicy.Choice.Nothing) break;
            if (choice == SlotPolicy.Choice.Interactive) _grantRequest(lease, round, grants[count++]);
            else _grantChunk(lease, round, grants[count++]);
        }

        _interactive.unclaimed = uint16(round.unclaimed);
        holding.interactive = uint16(round.heldInteractive);
        holding.batch = uint16(round.heldBatch);
        holding.credit = uint16(round.credit);
        // Only shortens an array that this function allocated.
        assembly ("memory-safe") {
            mstore(grants, count)
        }
        if (count != 0) emit Claimed(lease, grants);
    }

    function _grantRequest(uint32 lease, Round memory round, Grant memory grant) private {
        ++round.heldInteractive;
        grant.expiry = block.timestamp + _serving.claimSeconds;
        grant.id = _interactive.hasRetries ? _lastRetry(false) : _interactive.lastId + 1 - round.unclaimed--;
        _hold(lease, grant);
    }

    function _grantChunk(uint32 lease, Round memory round, Grant memory grant) private {
        ++round.heldBatch;
        --round.chunksLeft;
        uint256 units;
        if (_batch.retries != 0) {
            grant.id = _lastRetry(true);
            Request memory chunk = _request(grant.id, _overflow[grant.id]);
            units = uint256(chunk.inputs) * chunk.units;
        } else {
            uint32 id = _openJobs.next(0);
            Job storage job = _jobs[id];
            grant.id = uint256(id) << CHUNK_BITS | (job.inputs - job.unclaimed) / job.chunkSize;
            uint24 inputs = uint24(Math.min(job.chunkSize, job.unclaimed));
            units = uint256(inputs) * job.units;
            job.unclaimed -= inputs;
            if (job.unclaimed == 0) _leaveLane(id);
        }
        uint256 limit = _serving.claimSeconds + Math.ceilDiv(units * _serving.secondsPerThousandUnits, 1000);
        grant.expiry = block.timestamp + Math.min(limit, MAX_CLAIM_SECONDS);
        _hold(lease, grant);
    }

    function _hold(uint32 lease, Grant memory grant) private {
        Ticket storage ticket = _ticket(grant.id);
        uint8 attempts = 1;
        if (ticket.claim.id == grant.id) {
            attempts += ticket.claim.attempts;
            _removeRetry(grant.id, ticket);
        }
        ticket.claim = Claim(uint80(grant.id), lease, uint32(grant.expiry), attempts, 0);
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
            uint256 id = _lastRetry(isChunk);
            Ticket storage ticket = _ticket(id);
            if (_request(id, ticket).deadline >= block.timestamp) break;
            if (round.skipsLeft == 0) return false;
            --round.skipsLeft;
            _removeRetry(id, ticket);
        }
        return true;
    }

    function _lastRetry(bool isChunk) private view returns (uint256) {
        return _retries[isChunk][_retries[isChunk].length - 1];
    }

    function _limits(uint256 slots) private view returns (SlotPolicy.Limits memory) {
        uint256 multiple = _serving.holdMultiple;
        return SlotPolicy.Limits({
            slots: slots * multiple,
            reserved: _serving.reservedSlots * multiple,
            batchQuota: _serving.batchQuota * multiple,
            interactiveWeight: _serving.interactiveWeight,
            batchWeight: _serving.batchWeight
        });
    }
}
