// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {AccessManaged} from "@openzeppelin/contracts/access/manager/AccessManaged.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {LeaseBook} from "./allocator/LeaseBook.sol";
import {Leases} from "./allocator/Leases.sol";
import {LeaseWord} from "./allocator/LeaseWord.sol";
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
    using SortedList for SortedList.Links;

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

    /// @dev Overdue leases that one `rebalance` ends.
    uint256 private constant MAX_SWEPT = 16;

    IScaler public immutable scaler;

    /// @notice The name of the model that this pool's nodes serve.
    string public model;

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
        LeaseBook(registry_)
        Leases(config.leasing)
    {
        Bounds.check("model bytes", bytes(config.model).length, 1, 256);
        model = config.model;
        scaler = scaler_;
    }

    /// @inheritdoc INodeAllocator
    function rebalance() external returns (uint256 changes) {
        changes = _sweep(State.Starting, 0);
        changes = _sweep(State.Active, changes);
        changes = _sweep(State.Draining, changes);

        Plan memory plan = _plan();
        if (plan.decision.signal == ScalingPolicy.Signal.Up) changes += _grow(plan);
        else if (plan.decision.signal == ScalingPolicy.Signal.Down) changes += _shrink(plan);
        emit ScaleSignal(plan.decision, _census());
    }

    /// @inheritdoc INodeAllocator
    function setPaused(bool paused) external restricted {
        _tally.paused = paused;
        emit PausedSet(paused);
    }

    /// @inheritdoc INodeAllocator
    function signal() external view returns (ScalingPolicy.Decision memory decision, Census memory fleet) {
        Plan memory plan = _plan();
        if (plan.decision.signal == ScalingPolicy.Signal.Up) {
            (Purse memory purse,) = treasury();
            _nextDeal(plan, _filter(), purse);
        }
        return (plan.decision, _census());
    }

    /// @inheritdoc INodeAllocator
    function getSettings() external view returns (Leasing memory leasing, bool paused) {
        return (_leasing, _tally.paused);
    }

    /// @dev Ends a state's overdue leases. Renewals only put leases off, so the earliest time that one look finds
    /// holds until it comes, and the active leases are read about once a term.
    /// Returns `swept`, plus the leases that it ended.
    function _sweep(State state, uint256 swept) private returns (uint256) {
        if (block.timestamp < _nothingDueBefore(state)) return swept;
        uint32 head = _head(state);
        uint256 earliest = type(uint32).max;
        for (uint32 id = _lists.previous(head); id != head; id = _lists.previous(id)) {
            if (swept == MAX_SWEPT) return swept;
            LeaseWord lease = _leases[id];
            uint256 dueAt = _dueAt(lease);
            if (dueAt <= block.timestamp && _closeIfDue(id, lease, false)) ++swept;
            else earliest = Math.min(earliest, dueAt);
        }
        _setNothingDueBefore(state, uint32(earliest));
        return swept;
    }

    function _grow(Plan memory plan) private returns (uint256 opened) {
        uint256 wantedSlots = plan.decision.target * plan.nodeSlots;
        uint256 most = _leasing.maxChanges;
        IProviderRegistry.Filter memory filter = _filter();
        Purse memory purse = _loadPurseFor(most * _openingRent(filter.maxPricePerHour, filter.maxMinSeconds));
        for (; opened < most && _tally.slots < wantedSlots; ++opened) {
            IProviderRegistry.Deal memory deal = _nextDeal(plan, filter, purse);
            if (deal.offer == 0) break;
            _open(deal, purse);
        }
        _purse = purse;
    }

    function _shrink(Plan memory plan) private returns (uint256 shed) {
        uint256 wantedSlots = plan.decision.target * plan.nodeSlots;
        uint256 most = _leasing.maxChanges;
        while (shed < most) {
            (uint32 id, ScalingPolicy.Fleet memory fleet) = _nextToGo();
            if (ScalingPolicy.signalFor(wantedSlots, fleet) != ScalingPolicy.Signal.Down) break;
            LeaseWord lease = _leases[id];
            uint256 count = 1;
            if (!lease.isLive()) {
                // The sweep stopped short of it. A lease that missed its start has earned nothing.
                _closeIfDue(id, lease, false);
            } else if (lease.isIn(State.Starting)) {
                _close(id, lease, Reason.Cancelled);
            } else {
                count = _drain(id, most - shed, fleet.slots - wantedSlots);
            }
            shed += count;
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
        if (_tally.paused || _openCount() >= plan.maxNodes) {
            decision.cause = ScalingPolicy.Cause.Ceiling;
        } else {
            deal = registry.bestOffer(address(this), filter);
            if (deal.offer == 0) {
                decision.cause = ScalingPolicy.Cause.Offers;
            } else if (_openingRent(deal.pricePerHour, deal.minSeconds) > purse.spendable()) {
                decision.cause = ScalingPolicy.Cause.Budget;
            } else {
                return deal;
            }
        }
        deal.offer = 0;
        decision.shortfall += decision.target - _tally.slots / plan.nodeSlots;
    }

    /// @dev A starting lease goes before a running one, and then the dearest and newest. An empty fleet gives its
    /// list's head, which reads as a lease of no slots.
    function _nextToGo() private view returns (uint32 id, ScalingPolicy.Fleet memory fleet) {
        fleet.slots = _tally.slots;
        id = _lists.previous(_head(_tally.starting != 0 ? State.Starting : State.Active));
        fleet.nextToGo = _leases[id].slots();
    }

    /// @dev A node with no slot beyond the reserved ones could never run batch work.
    function _filter() private view returns (IProviderRegistry.Filter memory) {
        uint256 minSlots = uint256(queue.getServing().reservedSlots) + 1;
        return IProviderRegistry.Filter(_leasing.maxPricePerHour, minSlots, _leasing.maxMinSeconds);
    }
}
