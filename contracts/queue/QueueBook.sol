// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {AccessManaged} from "@openzeppelin/contracts/access/manager/AccessManaged.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";
import {Funds} from "../Funds.sol";
import {CHUNK_BITS, IRequestQueue} from "../interfaces/IRequestQueue.sol";
import {Bounds} from "../libraries/Bounds.sol";
import {Bucket} from "../libraries/DemandWindow.sol";
import {Fees, Terms} from "../libraries/Fees.sol";
import {SortedList} from "../libraries/SortedList.sol";
import {ClaimWord, ClaimWords, RequestWord, RequestWords} from "./TicketWords.sol";

/// @notice Where the queue keeps tickets and jobs, and how each of them ends.
abstract contract QueueBook is IRequestQueue, Funds, AccessManaged {
    using SortedList for SortedList.Links;

    /// @dev One word, since every submit, claim and delivery writes it.
    struct InteractiveLane {
        uint40 lastId;
        uint16 unclaimed; // The newest ids, which no claim has reached.
        Bucket bucket;
        uint96 fees; // The treasury's, from both lanes.
        bool hasRetries; // Spares most claims a read of `_retries`.
    }

    struct BatchLane {
        uint32 lastJob;
        uint16 openJobs;
        Bucket bucket;
        uint32 retries; // The length of its `_retries`, for the same reason.
    }

    /// @dev New requests reuse these words, at a quarter of the price of fresh ones.
    uint256 internal constant RING_SIZE = 256;
    /// @dev Up to here, the time limit of a request's claim does not depend on its units.
    uint256 internal constant SHORT_REQUEST_UNITS = 4096;

    InteractiveLane internal _interactive;
    BatchLane internal _batch;
    mapping(uint256 job => Job) internal _jobs;
    mapping(uint256 termsId => Terms) internal _terms;
    /// @dev Jobs with unclaimed input, oldest first.
    SortedList.Links internal _openJobs;
    /// @dev Lapsed tickets, which go before the rest of their lane.
    mapping(bool isChunk => uint256[]) internal _retries;

    RequestWord[RING_SIZE] private _ringRequests;
    ClaimWord[RING_SIZE] private _ringClaims;
    /// @dev Requests that were still open when the ring came round.
    mapping(uint256 id => RequestWord) private _oldRequests;
    /// @dev The claim of a ticket outside the ring, as | 128 bits id | 128 bits claim |. When a chunk ends, its
    /// output root takes the word over, which spares it a second fresh one.
    mapping(uint256 id => uint256) private _claimOrRoot;

    /// @inheritdoc IRequestQueue
    function getTicket(uint256 id) external view returns (Request memory request, Claim memory held) {
        RequestWord r = _request(id);
        request = Request(r.payer(), r.deadline(), r.units(), r.termsId(), r.inputs(), r.isInline(), r.isOpen());
        ClaimWord c = _claim(id);
        if (c.attempts() != 0) held = Claim(uint80(id), c.lease(), c.expiry(), c.attempts(), c.retryPosition());
    }

    /// @inheritdoc IRequestQueue
    function outputRoot(uint256 chunk) external view returns (bytes32) {
        uint256 word = _claimOrRoot[chunk];
        return _readsAsClaim(chunk, word) ? bytes32(0) : bytes32(word);
    }

    /// @inheritdoc IRequestQueue
    function getJob(uint32 job) external view returns (Job memory) {
        return _jobs[job];
    }

    /// @dev Gives the next id's place in the ring to `request`. The caller then counts that id as used.
    function _store(uint256 id, RequestWord request) internal {
        RequestWord evicted = _ringRequests[id % RING_SIZE];
        _ringRequests[id % RING_SIZE] = request;
        if (!evicted.isOpen()) return;
        uint256 oldId = id - RING_SIZE;
        _oldRequests[oldId] = evicted;
        ClaimWord held = _claim(oldId);
        if (!held.isBlank()) _setOldClaim(oldId, held);
    }

    /// @dev Ends an open ticket with `served` of its inputs answered, and refunds the others.
    /// @param output Must not read as a claim.
    /// @return kept The part of the fee that is left for the provider and the treasury.
    /// @return providerShare The part of that which a provider earns by ending it.
    function _end(uint256 id, RequestWord request, uint32 lease, Outcome outcome, uint8 served, bytes32 output)
        internal
        returns (uint256 kept, uint256 providerShare)
    {
        emit Ended(id, lease, outcome, output);
        uint8 unserved = request.inputs() - served;
        if (_isChunk(id)) {
            _claimOrRoot[id] = uint256(output);
            Job storage job = _jobs[id >> CHUNK_BITS];
            (job.served, job.refunded) = (job.served + served, job.refunded + unserved);
        } else if (_inRing(id)) {
            _ringRequests[id % RING_SIZE] = request.closed();
        } else {
            _oldRequests[id] = request.closed();
        }

        Terms storage terms = _terms[request.termsId()];
        (uint256 basePrice, uint256 providerBps) = (terms.basePrice, terms.providerBps);
        uint256 price = _isChunk(id) ? terms.batchPrice : terms.interactivePrice;
        kept = Fees.priceUp(basePrice, price, request.units(), request.inputs(), 1);
        if (unserved != 0) {
            uint256 unservedFee = served == 0 ? kept : Fees.priceUp(0, price, request.units(), unserved, 0);
            uint256 refund = Fees.refundDown(unservedFee, terms.bookingBps);
            kept -= refund;
            _balances[request.payer()] += refund;
            emit Refunded(id, request.payer(), unserved, refund);
        }
        providerShare = Fees.shareDown(kept, providerBps);
    }

    /// @dev Refunds the part of a job that is still in the lane.
    function _refundUnclaimed(uint32 id) internal {
        Job storage job = _jobs[id];
        Terms storage terms = _terms[job.termsId];
        uint24 inputs = job.unclaimed;
        uint256 fee = _jobFee(terms, inputs, job.units, job.chunkSize);
        uint256 refund = Fees.refundDown(fee, terms.bookingBps);

        job.unclaimed = 0;
        job.refunded += inputs;
        if (inputs != 0) _leaveLane(id);
        _balances[job.payer] += refund;
        _earn(fee - refund);
        emit JobClosed(id, inputs, refund);
    }

    function _leaveLane(uint32 job) internal {
        _openJobs.remove(job);
        --_batch.openJobs;
    }

    function _earn(uint256 treasuryShare) internal {
        _interactive.fees += SafeCast.toUint96(treasuryShare);
    }

    function _setClaim(uint256 id, ClaimWord held) internal {
        if (_inRing(id)) _ringClaims[id % RING_SIZE] = held.onLap(uint32(id / RING_SIZE));
        else _setOldClaim(id, held);
    }

    /// @dev Takes the ticket from its lease, if it has one, and puts it at `position` among the retries.
    function _setRetryPosition(uint256 id, uint256 position) internal {
        _setClaim(id, _claim(id).unheld(position));
    }

    function _pushRetry(uint256 id) internal {
        uint256[] storage retries = _retries[_isChunk(id)];
        retries.push(id);
        Bounds.check("retries", retries.length, 0, ClaimWords.MAX_RETRY_POSITION);
        _setRetryPosition(id, retries.length);
        _countRetries(id, retries.length);
    }

    function _removeRetry(uint256 id) internal {
        uint256[] storage retries = _retries[_isChunk(id)];
        uint256 position = _claim(id).retryPosition();
        uint256 last = retries[retries.length - 1];
        retries[position - 1] = last;
        retries.pop();
        _setRetryPosition(last, position);
        _setRetryPosition(id, 0);
        _countRetries(id, retries.length);
    }

    /// @dev How many unclaimed requests are within their deadline. Deadlines never decrease along the lane, so the
    /// dead ones are a prefix, and a binary search passes any number of them in at most 17 reads.
    function _liveUnclaimed() internal view returns (uint256 live) {
        uint256 lastId;
        (lastId, live) = (_interactive.lastId, _interactive.unclaimed);
        // Every count here lies between 0 and `unclaimed`, which is at most `lastId`.
        unchecked {
            if (live == 0 || _request(lastId + 1 - live).deadline() >= block.timestamp) return live;
            uint256 most = live - 1;
            live = 0;
            while (live < most) {
                uint256 middle = (live + most + 1) / 2;
                if (_request(lastId + 1 - middle).deadline() >= block.timestamp) live = middle;
                else most = middle - 1;
            }
        }
    }

    /// @dev A chunk stores no request. It takes its job's, and is open for as long as it has a claim.
    function _request(uint256 id) internal view returns (RequestWord request) {
        if (_inRing(id)) return _ringRequests[id % RING_SIZE];
        if (!_isChunk(id)) return _oldRequests[id];
        if (_readsAsClaim(id, _claimOrRoot[id])) return _chunk(id);
    }

    function _chunk(uint256 id) internal view returns (RequestWord) {
        Job storage job = _jobs[id >> CHUNK_BITS];
        uint8 inputs = uint8(Math.min(job.chunkSize, job.inputs - uint40(id) * job.chunkSize));
        return RequestWords.pack(job.payer, job.deadline, job.units, job.termsId, inputs, false);
    }

    function _claim(uint256 id) internal view returns (ClaimWord none) {
        if (_inRing(id)) {
            ClaimWord held = _ringClaims[id % RING_SIZE];
            return held.lap() == id / RING_SIZE ? held : none;
        }
        uint256 word = _claimOrRoot[id];
        return _readsAsClaim(id, word) ? ClaimWord.wrap(uint128(word)) : none;
    }

    function _jobFee(Terms storage terms, uint256 inputs, uint256 units, uint256 chunkSize)
        internal
        view
        returns (uint256)
    {
        return Fees.priceUp(terms.basePrice, terms.batchPrice, units, inputs, Math.ceilDiv(inputs, chunkSize));
    }

    function _isChunk(uint256 id) internal pure returns (bool) {
        return id >> CHUNK_BITS != 0;
    }

    function _readsAsClaim(uint256 id, uint256 word) internal pure returns (bool) {
        return word >> 128 == id;
    }

    function _setOldClaim(uint256 id, ClaimWord held) private {
        _claimOrRoot[id] = id << 128 | ClaimWord.unwrap(held);
    }

    function _countRetries(uint256 id, uint256 count) private {
        if (_isChunk(id)) _batch.retries = uint32(count);
        else _interactive.hasRetries = count != 0;
    }

    function _inRing(uint256 id) private view returns (bool) {
        uint256 lastId = _interactive.lastId;
        // The first comparison rules out an underflow.
        unchecked {
            return id <= lastId && lastId - id < RING_SIZE;
        }
    }
}
