// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";
import {IRequestQueue} from "../interfaces/IRequestQueue.sol";
import {IScaler} from "../interfaces/IScaler.sol";
import {Bounds} from "../libraries/Bounds.sol";
import {Bucket, DemandWindow} from "../libraries/DemandWindow.sol";
import {Fees, Terms} from "../libraries/Fees.sol";
import {ScalingPolicy} from "../libraries/ScalingPolicy.sol";
import {SortedList} from "../libraries/SortedList.sol";
import {QueueBook} from "./QueueBook.sol";
import {ClaimWords, RequestWords} from "./TicketWords.sol";

/// @notice The clients' side of the queue: prices, submitting, and the record of demand.
abstract contract QueueIntake is QueueBook {
    using DemandWindow for Bucket;
    using SortedList for SortedList.Links;

    /// @dev All the settings that `submit` reads, in one word. Most are copies from the terms and the intake.
    struct Door {
        uint64 basePrice;
        uint64 interactivePrice;
        uint16 termsId;
        uint24 maxUnits;
        uint16 maxWaiting;
        uint24 requestLifetime;
        uint32 earliestDeadline; // Keeps deadlines in order after the lifetime is shortened.
        bool paused;
    }

    /// @dev What an inline request has set aside for whoever ends it.
    struct Callback {
        uint32 gasLimit;
        uint128 fee;
    }

    uint256 private constant MAX_JOB_INPUTS = 100_000;
    uint256 private constant MAX_PROMPT_BYTES = 16_384;
    uint256 private constant MAX_CALLBACK_GAS = 1_000_000;
    uint256 private constant RETRIES_CHECKED = 32;
    /// @dev Covers a transaction of its own with the longest answer in its calldata and its event.
    uint256 internal constant INLINE_GAS = 150_000;

    IScaler public immutable scaler;
    uint256 private immutable _bucketSeconds;

    Door private _door;
    Intake private _intake;
    uint96 private _pricePerMillionGas;
    mapping(uint256 id => Callback) internal _callbacks;

    constructor(IScaler scaler_) {
        scaler = scaler_;
        _bucketSeconds = scaler_.bucketSeconds();
    }

    /// @inheritdoc IRequestQueue
    function deposit(address account, uint256 amount) external payable {
        if (account == address(0)) revert ZeroAddress();
        _balances[account] += amount;
        emit Deposited(account, amount);
        _receive(amount);
    }

    /// @inheritdoc IRequestQueue
    function submit(bytes32 input, uint256 units, uint256 maxFee) external payable returns (uint256 id) {
        id = _enqueue(input, units, false);
        _chargeUpTo(quote(units), maxFee);
    }

    /// @inheritdoc IRequestQueue
    function submitInline(bytes calldata prompt, uint256 units, uint256 callbackGas, uint256 maxFee)
        external
        payable
        returns (uint256 id)
    {
        Bounds.check("prompt bytes", prompt.length, 1, MAX_PROMPT_BYTES);
        Bounds.check("callbackGas", callbackGas, 0, MAX_CALLBACK_GAS);
        id = _enqueue(keccak256(prompt), units, true);
        _callbacks[id] = Callback(uint32(callbackGas), uint128(_callbackFee(callbackGas)));
        emit InputPublished(id, prompt, callbackGas);
        _chargeUpTo(quoteInline(units, callbackGas), maxFee);
    }

    /// @inheritdoc IRequestQueue
    function submitJob(bytes32 inputRoot, uint256 inputs, uint256 units, uint256 lifetime, uint256 maxFee)
        external
        payable
        returns (uint256)
    {
        _admit(units);
        Bounds.check("inputs", inputs, 1, MAX_JOB_INPUTS);
        Bounds.check("lifetime", lifetime, _intake.minJobLifetime, _intake.maxJobLifetime);
        if (_batch.openJobs >= _intake.maxJobs) {
            // Dead jobs rent no node, so no claim may come to clear them.
            uint32 oldest = _openJobs.next(0);
            if (_jobs[oldest].deadline < block.timestamp) _refundUnclaimed(oldest);
            if (_batch.openJobs >= _intake.maxJobs) revert LaneFull(_intake.maxJobs);
        }

        uint32 id = ++_batch.lastJob;
        ++_batch.openJobs;
        _batch.bucket = _record(true, _batch.bucket, inputs, inputs * units);
        _openJobs.append(0, id);
        uint32 deadline = uint32(block.timestamp + lifetime);
        _jobs[id] = Job({
            payer: msg.sender,
            deadline: deadline,
            units: uint24(units),
            termsId: _door.termsId,
            chunkSize: _intake.chunkSize,
            inputs: uint24(inputs),
            unclaimed: uint24(inputs),
            served: 0,
            refunded: 0,
            inputRoot: inputRoot
        });
        emit JobSubmitted(id, msg.sender, inputRoot, inputs, units, _intake.chunkSize, deadline);
        _chargeUpTo(quoteJob(inputs, units), maxFee);
        return id;
    }

    /// @inheritdoc IRequestQueue
    function closeJob(uint32 id) external {
        Job storage job = _jobs[id];
        if (block.timestamp > job.deadline) {
            if (job.unclaimed == 0) revert JobNotClosable(id);
        } else {
            if (msg.sender != job.payer) revert JobNotClosable(id);
            job.deadline = uint32(block.timestamp - 1);
        }
        _refundUnclaimed(id);
    }

    /// @inheritdoc IRequestQueue
    function reportDemand(uint24 requests, uint40 units) external restricted {
        _interactive.bucket = _record(false, _interactive.bucket, requests, units);
        emit DemandReported(msg.sender, requests, units);
    }

    /// @inheritdoc IRequestQueue
    function setTerms(Terms memory terms, uint96 pricePerMillionGas) external restricted {
        _setTerms(terms, pricePerMillionGas);
    }

    /// @inheritdoc IRequestQueue
    function setIntake(Intake memory intake) external restricted {
        _setIntake(intake);
    }

    /// @inheritdoc IRequestQueue
    function setPaused(bool paused) external restricted {
        _door.paused = paused;
        emit PausedSet(paused);
    }

    /// @inheritdoc IRequestQueue
    function backlog() external view returns (Backlog memory result) {
        result.interactiveBucket = _interactive.bucket;
        result.batchBucket = _batch.bucket;
        result.waiting = _liveUnclaimed() + (_interactive.hasRetries ? _liveRetries(false) : 0);
        if (_batch.retries != 0) result.waitingChunks = _liveRetries(true);
        result.jobs = _dueJobs();
    }

    /// @inheritdoc IRequestQueue
    function getTerms() external view returns (Terms memory terms, uint256 pricePerMillionGas) {
        return (_terms[_door.termsId], _pricePerMillionGas);
    }

    /// @inheritdoc IRequestQueue
    function getIntake() external view returns (Intake memory intake, bool paused) {
        return (_intake, _door.paused);
    }

    /// @inheritdoc IRequestQueue
    function quote(uint256 units) public view returns (uint256) {
        return Fees.priceUp(_door.basePrice, _door.interactivePrice, units, 1, 1);
    }

    /// @inheritdoc IRequestQueue
    function quoteInline(uint256 units, uint256 callbackGas) public view returns (uint256) {
        return quote(units) + _callbackFee(callbackGas);
    }

    /// @inheritdoc IRequestQueue
    function quoteJob(uint256 inputs, uint256 units) public view returns (uint256) {
        return _jobFee(_terms[_door.termsId], inputs, units, _intake.chunkSize);
    }

    function _setTerms(Terms memory terms, uint96 pricePerMillionGas) internal {
        // Neither a price nor the booking share can be 0, or demand would be free to fake.
        Bounds.check("interactivePrice", terms.interactivePrice, 1, type(uint64).max);
        Bounds.check("batchPrice", terms.batchPrice, 1, type(uint64).max);
        Bounds.check("bookingBps", terms.bookingBps, 1, Bounds.BPS / 4);
        Bounds.check("providerBps", terms.providerBps, 1, Bounds.BPS * 9 / 10);
        uint16 termsId = SafeCast.toUint16(uint256(_door.termsId) + 1);
        _terms[termsId] = terms;
        _door.termsId = termsId;
        _door.basePrice = terms.basePrice;
        _door.interactivePrice = terms.interactivePrice;
        _pricePerMillionGas = pricePerMillionGas;
        emit TermsSet(termsId, terms, pricePerMillionGas);
    }

    function _setIntake(Intake memory intake) internal {
        Bounds.check("maxUnits", intake.maxUnits, 1, 2_000_000);
        Bounds.check("maxWaiting", intake.maxWaiting, 1, 50_000);
        Bounds.check("requestLifetime", intake.requestLifetime, 10, 1 days);
        Bounds.check("maxJobs", intake.maxJobs, 1, 256);
        Bounds.check("chunkSize", intake.chunkSize, 1, 128);
        Bounds.check("maxJobLifetime", intake.maxJobLifetime, 10, 30 days);
        Bounds.check("minJobLifetime", intake.minJobLifetime, 10, intake.maxJobLifetime);
        _door.earliestDeadline = _request(_interactive.lastId).deadline();
        _door.maxUnits = intake.maxUnits;
        _door.maxWaiting = intake.maxWaiting;
        _door.requestLifetime = intake.requestLifetime;
        _intake = intake;
        emit IntakeSet(intake);
    }

    function _enqueue(bytes32 input, uint256 units, bool isInline) private returns (uint40 id) {
        _admit(units);
        uint16 unclaimed = _interactive.unclaimed;
        if (unclaimed >= _door.maxWaiting) {
            unclaimed = uint16(_liveUnclaimed());
            if (unclaimed >= _door.maxWaiting) revert LaneFull(_door.maxWaiting);
        }

        id = _interactive.lastId + 1;
        uint32 deadline = uint32(Math.max(block.timestamp + _door.requestLifetime, _door.earliestDeadline));
        _store(id, RequestWords.pack(msg.sender, deadline, uint24(units), _door.termsId, 1, isInline));
        (_interactive.lastId, _interactive.unclaimed, _interactive.bucket) =
        (id, unclaimed + 1, _record(false, _interactive.bucket, 1, units));
        if (units > SHORT_REQUEST_UNITS) _setClaim(id, ClaimWords.LONG_REQUEST);
        emit Submitted(id, msg.sender, input, units, deadline);
    }

    /// @dev Adds demand to a lane's open bucket, or to a new one if its time is over.
    function _record(bool isBatch, Bucket open, uint256 requests, uint256 units) private returns (Bucket) {
        uint256 epoch = block.timestamp / _bucketSeconds;
        if (open.epochOf() != epoch) scaler.archive(isBatch, open);
        return open.add(epoch, requests, units);
    }

    function _chargeUpTo(uint256 fee, uint256 maxFee) private {
        if (fee > maxFee) revert FeeAboveLimit(fee, maxFee);
        _charge(fee);
    }

    function _admit(uint256 units) private view {
        if (_door.paused) revert Paused();
        Bounds.check("units", units, 1, _door.maxUnits);
    }

    function _callbackFee(uint256 callbackGas) private view returns (uint256) {
        return Math.ceilDiv((callbackGas + INLINE_GAS) * _pricePerMillionGas, 1e6);
    }

    /// @dev Any behind the newest few count as live, which bounds the gas.
    function _liveRetries(bool isChunk) private view returns (uint256 live) {
        uint256[] storage retries = _retries[isChunk];
        live = retries.length;
        for (uint256 i = Math.saturatingSub(live, RETRIES_CHECKED); i < retries.length; ++i) {
            if (_request(retries[i]).deadline() < block.timestamp) --live;
        }
    }

    function _dueJobs() private view returns (ScalingPolicy.Due[] memory jobs) {
        jobs = new ScalingPolicy.Due[](_batch.openJobs);
        uint32 id;
        for (uint256 i; i < jobs.length; ++i) {
            id = _openJobs.next(id);
            Job storage job = _jobs[id];
            jobs[i] = ScalingPolicy.Due(job.unclaimed, job.units, job.deadline);
        }
    }
}
