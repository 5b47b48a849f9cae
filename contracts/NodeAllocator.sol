// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {AccessManaged} from "@openzeppelin/contracts/access/manager/AccessManaged.sol";
import {Leases} from "./allocator/Leases.sol";
import {Treasury} from "./allocator/Treasury.sol";
import {Funds} from "./Funds.sol";
import {INodeAllocator} from "./interfaces/INodeAllocator.sol";
import {IProviderRegistry} from "./interfaces/IProviderRegistry.sol";
import {IRequestQueue} from "./interfaces/IRequestQueue.sol";
import {IScaler} from "./interfaces/IScaler.sol";
import {Bounds} from "./libraries/Bounds.sol";
import {Purse, Rent} from "./libraries/Rent.sol";
import {ScalingPolicy} from "./libraries/ScalingPolicy.sol";
import {SortedList} from "./libraries/SortedList.sol";

/// @title NodeAllocator
/// @notice See `INodeAllocator`. This file holds the control loop: it compares the fleet with the policy's target.
contract NodeAllocator is Leases {
    using Rent for Purse;
    using SortedList for SortedList.List;

    struct Config {
        string model;
        Budget budget;
        Leasing leasing;
    }

    /// @dev What the scaler wants.
    struct Plan {
        ScalingPolicy.Decision decision;
        uint256 nodeSlots;
        uint256 maxNodes;
    }

    /// @dev Leases in each state that one `rebalance` checks for being overdue.
    uint256 private constant SWEEP_LENGTH = 16;

    IScaler public immutable scaler;

    /// @notice The name of the model that this pool's nodes serve.
    string public model;

    bool private _paused;

    constructor(
        address authority_,
        IProviderRegistry registry_,
        IScaler scaler_,
        IRequestQueue queue_,
        Config memory config
    )
        AccessManaged(authority_)
        Funds(registry_.currency())
        Treasury(queue_, config.budget)
        Leases(registry_, config.leasing)
    {
        Bounds.check("model bytes", bytes(config.model).length, 1, 256);
        model = config.model;
        scaler = scaler_;
    }

    /// @inheritdoc INodeAllocator
    function rebalance() external returns (uint256 changes) {
        collectFees();
        Purse memory purse = _loadPurse();
        changes = _sweep(State.Starting, purse) + _sweep(State.Active, purse) + _sweep(State.Draining, purse);

        Plan memory plan = _plan();
        changes += plan.decision.signal == ScalingPolicy.Signal.Up ? _grow(plan, purse) : _shrink(plan, purse);
        _purse = purse;
        emit ScaleSignal(plan.decision, _census);
    }

    /// @inheritdoc INodeAllocator
    function setPaused(bool paused) external restricted {
        _paused = paused;
        emit PausedSet(paused);
    }

    /// @inheritdoc INodeAllocator
    function signal() external view returns (ScalingPolicy.Decision memory, Census memory) {
        Plan memory plan = _plan();
        if (plan.decision.signal == ScalingPolicy.Signal.Up) {
            (Purse memory purse,) = treasury();
            _nextDeal(plan, _filter(), purse);
        }
        return (plan.decision, _census);
    }

    /// @inheritdoc INodeAllocator
    function getSettings() external view returns (Leasing memory, bool) {
        return (_leasing, _paused);
    }

    function _sweep(State state, Purse memory purse) private returns (uint256 closed) {
        SortedList.List storage list = _lists[state];
        uint32 id = list.next(0);
        for (uint256 seen; id != 0 && seen < SWEEP_LENGTH; ++seen) {
            if (_closeIfDue(id, false, purse)) ++closed;
            id = list.next(id);
        }
    }

    function _grow(Plan memory plan, Purse memory purse) private returns (uint256 opened) {
        uint256 wantedSlots = plan.decision.target * plan.nodeSlots;
        IProviderRegistry.Filter memory filter = _filter();
        for (; opened < _leasing.maxChanges && _census.slots < wantedSlots; ++opened) {
            IProviderRegistry.Deal memory deal = _nextDeal(plan, filter, purse);
            if (deal.offer == 0) break;
            _open(deal, purse);
        }
    }

    function _shrink(Plan memory plan, Purse memory purse) private returns (uint256 shed) {
        uint256 wantedSlots = plan.decision.target * plan.nodeSlots;
        for (; shed < _leasing.maxChanges; ++shed) {
            (uint32 id, ScalingPolicy.Fleet memory fleet) = _nextToGo();
            if (ScalingPolicy.signalFor(wantedSlots, fleet) != ScalingPolicy.Signal.Down) break;
            // The sweep may not have reached it, and a lease that missed its start has earned nothing.
            if (_closeIfDue(id, false, purse)) continue;
            if (_leases[id].state == State.Starting) _close(id, Reason.Cancelled, purse);
            else _drain(id);
        }
    }

    function _plan() private view returns (Plan memory plan) {
        (, ScalingPolicy.Fleet memory fleet) = _nextToGo();
        (plan.decision, plan.nodeSlots, plan.maxNodes) = scaler.decide(fleet);
    }

    /// @dev The terms of the next lease. If none can open, returns no offer and writes the reason into the plan.
    function _nextDeal(Plan memory plan, IProviderRegistry.Filter memory filter, Purse memory purse)
        private
        view
        returns (IProviderRegistry.Deal memory deal)
    {
        ScalingPolicy.Decision memory decision = plan.decision;
        if (_paused || _openCount() >= plan.maxNodes) {
            decision.cause = ScalingPolicy.Cause.Ceiling;
        } else {
            deal = registry.bestOffer(address(this), filter);
            if (deal.offer == 0) decision.cause = ScalingPolicy.Cause.Offers;
            else if (_openingRent(deal) > purse.spendable()) decision.cause = ScalingPolicy.Cause.Budget;
            else return deal;
        }
        deal.offer = 0;
        decision.shortfall += decision.target - _census.slots / plan.nodeSlots;
    }

    /// @dev A starting lease goes before a running one, and then the dearest and newest.
    function _nextToGo() private view returns (uint32 id, ScalingPolicy.Fleet memory fleet) {
        id = _lists[_census.starting != 0 ? State.Starting : State.Active].previous(0);
        fleet = ScalingPolicy.Fleet(_census.slots, id == 0 ? 0 : _leases[id].slots);
    }

    /// @dev A node with no slot beyond the reserved ones could never run batch work.
    function _filter() private view returns (IProviderRegistry.Filter memory) {
        uint256 minSlots = uint256(queue.getServing().reservedSlots) + 1;
        return IProviderRegistry.Filter(_leasing.maxPricePerHour, minSlots, _leasing.maxMinSeconds);
    }
}
