// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {AccessManaged} from "@openzeppelin/contracts/access/manager/AccessManaged.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";
import {Funds} from "../Funds.sol";
import {CHUNK_BITS, IRequestQueue} from "../interfaces/IRequestQueue.sol";
import {Bucket} from "../libraries/DemandWindow.sol";
import {Fees, Terms} from "../libraries/Fees.sol";
import {SortedList} from "../libraries/SortedList.sol";

/// @notice Where the queue keeps tickets and jobs, and how each of them ends.
abstract contract QueueBook is IRequestQueue, Funds, AccessManaged {
    using SortedList for SortedList.List;

    /// @dev Submitting writes the first word and claiming the second.
    struct Ticket {
        Request request;
        Claim claim;
    }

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

    InteractiveLane internal _interactive;
    BatchLane internal _batch;
    Ticket[RING_SIZE] internal _ring;
    /// @dev Chunks, and requests that were still open when the ring came round.
    mapping(uint256 id => Ticket) internal _overflow;
    mapping(uint256 job => Job) internal _jobs;
    mapping(uint256 termsId => Terms) internal _terms;
    /// @dev Jobs with unclaimed input, oldest first.
    SortedList.List internal _openJobs;
    /// @dev Lapsed tickets, which go before the rest of their lane.
    mapping(bool isChunk => uint80[]) internal _retries;

    /// @inheritdoc IRequestQueue
    function getTicket(uint256 id) external view returns (Request memory request, Claim memory held) {
        Ticket storage ticket = _ticket(id);
        request = _request(id, ticket);
        if (ticket.claim.id == id) held = ticket.claim;
    }

    /// @inheritdoc IRequestQueue
    function getJob(uint32 job) external view returns (Job memory) {
        return _jobs[job];
    }

    /// @dev Ends an open ticket with `served` of its inputs answered, and refunds the others.
    /// @return kept The part of the fee that is left for the provider and the treasury.
    function _end(uint256 id, Ticket storage ticket, Request memory request, uint8 served)
        internal
        returns (uint256 kept)
    {
        uint8 unserved = request.inputs - served;
        Terms storage terms = _terms[request.termsId];
        uint256 price = terms.interactivePrice;
        if (_isChunk(id)) {
            price = terms.batchPrice;
            Job storage job = _jobs[id >> CHUNK_BITS];
            job.served += served;
            job.refunded += unserved;
            delete ticket.claim;
        } else {
            ticket.request.open = false;
        }

        kept = Fees.priceUp(terms.basePrice, price, request.units, request.inputs, 1);
        if (unserved != 0) {
            uint256 unservedFee = Fees.priceUp(terms.basePrice, price, request.units, unserved, served == 0 ? 1 : 0);
            uint256 refund = Fees.refundUp(unservedFee, terms.bookingBps);
            kept -= refund;
            balanceOf[request.payer] += refund;
            emit Refunded(id, request.payer, unserved, refund);
        }
    }

    /// @dev Refunds the part of a job that is still in the lane.
    function _refundUnclaimed(uint32 id) internal {
        Job storage job = _jobs[id];
        Terms storage terms = _terms[job.termsId];
        uint24 inputs = job.unclaimed;
        uint256 fee = _jobFee(terms, inputs, job.units, job.chunkSize);
        uint256 refund = Fees.refundUp(fee, terms.bookingBps);

        job.unclaimed = 0;
        job.refunded += inputs;
        if (inputs != 0) _leaveLane(id);
        balanceOf[job.payer] += refund;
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

    function _pushRetry(uint256 id, Ticket storage ticket) internal {
        uint80[] storage retries = _retries[_isChunk(id)];
        retries.push(uint80(id));
        ticket.claim.retryPosition = uint32(retries.length);
        _countRetries(id, retries.length);
    }

    function _removeRetry(uint256 id, Ticket storage ticket) internal {
        uint80[] storage retries = _retries[_isChunk(id)];
        uint32 position = ticket.claim.retryPosition;
        uint80 last = retries[retries.length - 1];
        retries[position - 1] = last;
        _ticket(last).claim.retryPosition = position;
        retries.pop();
        ticket.claim.retryPosition = 0;
        _countRetries(id, retries.length);
    }

    /// @dev How many unclaimed requests are within their deadline. Deadlines never decrease along the lane, so the
    /// dead ones are a prefix, and a binary search passes any number of them in at most 17 reads.
    function _liveUnclaimed() internal view returns (uint16) {
        uint256 end = uint256(_interactive.lastId) + 1;
        uint256 low = end - _interactive.unclaimed;
        if (low < end && _ticket(low).request.deadline < block.timestamp) {
            uint256 high = end;
            while (low < high) {
                uint256 middle = (low + high) / 2;
                if (_ticket(middle).request.deadline < block.timestamp) low = middle + 1;
                else high = middle;
            }
        }
        return uint16(end - low);
    }

    function _ticket(uint256 id) internal view returns (Ticket storage) {
        uint256 lastId = _interactive.lastId;
        return id <= lastId && lastId - id < RING_SIZE ? _ring[id % RING_SIZE] : _overflow[id];
    }

    /// @dev A chunk stores only its claim, and is open from its first claim until that is deleted.
    function _request(uint256 id, Ticket storage ticket) internal view returns (Request memory) {
        if (!_isChunk(id) || ticket.claim.id != id) return ticket.request;
        Job storage job = _jobs[id >> CHUNK_BITS];
        uint8 inputs = uint8(Math.min(job.chunkSize, job.inputs - uint40(id) * job.chunkSize));
        return Request(job.payer, job.deadline, job.units, job.termsId, inputs, false, true);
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

    function _countRetries(uint256 id, uint256 count) private {
        if (_isChunk(id)) _batch.retries = uint32(count);
        else _interactive.hasRetries = count != 0;
    }
}
