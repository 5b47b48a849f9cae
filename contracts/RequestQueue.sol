// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {AccessManaged} from "@openzeppelin/contracts/access/manager/AccessManaged.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {Multicall} from "@openzeppelin/contracts/utils/Multicall.sol";
import {Funds} from "./Funds.sol";
import {IInferenceCallback} from "./interfaces/IInferenceCallback.sol";
import {INodeAllocator} from "./interfaces/INodeAllocator.sol";
import {IProviderRegistry} from "./interfaces/IProviderRegistry.sol";
import {IRequestQueue} from "./interfaces/IRequestQueue.sol";
import {IScaler} from "./interfaces/IScaler.sol";
import {Bounds} from "./libraries/Bounds.sol";
import {Terms} from "./libraries/Fees.sol";
import {QueueClaims} from "./queue/QueueClaims.sol";
import {QueueIntake} from "./queue/QueueIntake.sol";
import {ClaimWord, RequestWord} from "./queue/TicketWords.sol";

/// @title RequestQueue
/// @notice See `IRequestQueue`. This file holds what leases do with tickets, and what happens when they don't.
contract RequestQueue is QueueIntake, QueueClaims, Multicall {
    struct Config {
        Terms terms;
        uint96 pricePerMillionGas;
        Intake intake;
        Serving serving;
    }

    uint256 private constant MAX_ANSWER_BYTES = 2048;
    /// @dev Covers the call itself and the payments after it, so that the callback gets all of its own gas.
    uint256 private constant CALL_GAS = 60_000;

    IProviderRegistry public immutable registry;
    INodeAllocator public immutable allocator;

    /// @dev Spares each claim and delivery a call to the registry, which clears an entry when the keeper changes.
    mapping(address provider => address) private _knownKeepers;

    /// @param allocator_ The address at which the pool's allocator is about to be deployed.
    constructor(
        address authority_,
        IProviderRegistry registry_,
        IScaler scaler_,
        INodeAllocator allocator_,
        Config memory config
    ) AccessManaged(authority_) Funds(registry_.currency()) QueueIntake(scaler_) {
        registry = registry_;
        allocator = allocator_;
        _setTerms(config.terms, config.pricePerMillionGas);
        _setIntake(config.intake);
        _setServing(config.serving);
    }

    /// @inheritdoc IRequestQueue
    function claim(uint32 lease, uint256 most, uint256 mostChunks) external returns (Grant[] memory) {
        Holding storage holding = _authorize(lease);
        uint256 slots = _slotsForClaims(lease, holding);
        if (slots == 0) revert LeaseCannotClaim(lease);
        return _grant(lease, holding, slots, most, mostChunks);
    }

    /// @inheritdoc IRequestQueue
    function deliver(uint32 lease, Delivery[] calldata deliveries) external {
        _deliverAll(lease, _authorize(lease), deliveries);
    }

    /// @inheritdoc IRequestQueue
    function deliverAndClaim(uint32 lease, Delivery[] calldata deliveries, uint256 most, uint256 mostChunks)
        external
        returns (Grant[] memory)
    {
        Holding storage holding = _authorize(lease);
        _deliverAll(lease, holding, deliveries);
        return _grant(lease, holding, _slotsForClaims(lease, holding), most, mostChunks);
    }

    /// @inheritdoc IRequestQueue
    function deliverInline(uint32 lease, uint256 id, Outcome outcome, bytes calldata answer) external {
        Holding storage holding = _authorize(lease);
        RequestWord request = _request(id);
        uint8 served = outcome == Outcome.Delivered ? 1 : 0;
        if (!request.isInline() || !_isDeliverable(id, request, lease, outcome, served)) revert NotDeliverable(id);
        Bounds.check("answer bytes", answer.length, 0, served * MAX_ANSWER_BYTES);

        --holding.interactive;
        (uint256 kept, uint256 providerShare) = _end(id, request, lease, outcome, served, keccak256(answer));
        emit AnswerPublished(id, answer);
        _share(holding, kept, providerShare);
        _callBack(id, request.payer(), holding.provider, outcome, answer);
    }

    /// @inheritdoc IRequestQueue
    function expire(uint256[] calldata ids) external returns (uint256 changed) {
        for (uint256 i; i < ids.length; ++i) {
            if (_expire(ids[i])) ++changed;
        }
    }

    /// @inheritdoc IRequestQueue
    function forgetKeeper(address provider) external {
        if (msg.sender != address(registry)) revert NotRegistry();
        delete _knownKeepers[provider];
    }

    /// @inheritdoc IRequestQueue
    function sweepFees() external {
        if (msg.sender != address(allocator)) revert NotAllocator();
        uint256 amount = _interactive.fees;
        _interactive.fees = 0;
        _send(msg.sender, amount);
    }

    /// @inheritdoc IRequestQueue
    function unsweptFees() external view returns (uint256) {
        return _interactive.fees;
    }

    function _deliverAll(uint32 lease, Holding storage holding, Delivery[] calldata deliveries) private {
        uint256 allKept;
        uint256 allShares;
        uint16 requests;
        for (uint256 i; i < deliveries.length; ++i) {
            Delivery calldata delivery = deliveries[i];
            (uint256 id, Outcome outcome, uint8 served) = (delivery.id, delivery.outcome, delivery.served);
            RequestWord request = _request(id);
            if (
                request.isInline() || !_isDeliverable(id, request, lease, outcome, served)
                    || _readsAsClaim(id, uint256(delivery.output))
            ) {
                emit DeliverySkipped(id, lease);
                continue;
            }
            (uint256 kept, uint256 providerShare) = _end(id, request, lease, outcome, served, delivery.output);
            // A lease holds at most 8,192 tickets, and each fee is under 2 ** 90.
            unchecked {
                allKept += kept;
                allShares += providerShare;
                if (!_isChunk(id)) ++requests;
            }
            if (_isChunk(id)) --holding.batch;
        }
        holding.interactive -= requests;
        _share(holding, allKept, allShares);
    }

    function _share(Holding storage holding, uint256 kept, uint256 providerShare) private {
        if (kept == 0) return;
        _balances[holding.provider] += providerShare;
        _earn(kept - providerShare);
    }

    function _expire(uint256 id) private returns (bool changed) {
        RequestWord request = _request(id);
        if (!request.isOpen()) return false;
        ClaimWord held = _claim(id);
        bool dead = block.timestamp > request.deadline();

        if (held.lease() != 0) {
            if (!_lapse(id, held)) return false;
            if (!dead && held.attempts() <= _serving.maxRetries) {
                _pushRetry(id);
                return true;
            }
            _setRetryPosition(id, 0);
        } else {
            if (!dead) return false;
            if (held.retryPosition() != 0) _removeRetry(id);
        }

        Outcome outcome = dead ? Outcome.Expired : Outcome.Abandoned;
        (uint256 kept,) = _end(id, request, 0, outcome, 0, 0);
        _earn(kept);
        if (request.isInline()) _callBack(id, request.payer(), msg.sender, outcome, msg.data[0:0]);
        return true;
    }

    /// @dev Counts a claim against its lease, if its time is up or the lease is gone.
    function _lapse(uint256 id, ClaimWord held) private returns (bool) {
        uint32 lease = held.lease();
        if (block.timestamp <= held.expiry()) {
            (,, bool live) = allocator.standing(lease);
            if (live) return false;
        }
        Holding storage holding = _holdings[lease];
        if (_isChunk(id)) --holding.batch;
        else --holding.interactive;
        holding.struckAt = uint32(block.timestamp);
        emit Lapsed(id, lease);
        return true;
    }

    /// @dev Calls the payer, and pays `runner` for the gas. What the callback leaves unused goes back, or a refusal's
    /// cheap callback would pay better than an answer's. No caller holds state across this, so the callback may enter
    /// the queue again. Its return data is never copied.
    function _callBack(uint256 id, address payer, address runner, Outcome outcome, bytes calldata answer) private {
        Callback memory callback = _callbacks[id];
        delete _callbacks[id];
        uint256 unused = callback.gasLimit;
        if (unused != 0 && payer.code.length != 0) {
            uint256 before = gasleft();
            // A call passes on at most 63/64 of the gas that is left.
            if (before < unused * 64 / 63 + CALL_GAS) revert CallbackGasShort(id);
            try IInferenceCallback(payer).onInferenceEnded{gas: unused}(id, outcome, answer) {}
            catch {
                emit CallbackFailed(id);
            }
            unused = Math.saturatingSub(unused, before - gasleft());
        }
        uint256 change = callback.fee * unused / (callback.gasLimit + INLINE_GAS);
        _balances[payer] += change;
        _balances[runner] += callback.fee - change;
        emit GasSettled(id, change);
    }

    function _authorize(uint32 lease) private returns (Holding storage holding) {
        holding = _holdings[lease];
        if (holding.provider == address(0)) holding.provider = allocator.providerOf(lease);
        address provider = holding.provider;
        if (msg.sender == provider || msg.sender == _knownKeepers[provider]) return holding;
        if (!registry.actsFor(msg.sender, provider)) revert NotKeeper(lease, msg.sender);
        _knownKeepers[provider] = msg.sender;
    }

    function _slotsForClaims(uint32 lease, Holding storage holding) private view returns (uint256) {
        (uint256 slots, uint256 attestedAt,) = allocator.standing(lease);
        return attestedAt > holding.struckAt ? slots : 0;
    }

    /// @dev A claim past its time limit can still be delivered until someone lapses it.
    function _isDeliverable(uint256 id, RequestWord request, uint32 lease, Outcome outcome, uint8 served)
        private
        view
        returns (bool)
    {
        return request.isOpen() && _claim(id).lease() == lease && served <= request.inputs()
            && outcome <= Outcome.Unavailable && (served != 0) == (outcome == Outcome.Delivered);
    }
}
