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
import {ScalingPolicy} from "./libraries/ScalingPolicy.sol";
import {SortedList} from "./libraries/SortedList.sol";

/// @title NodeAllocator
/// @notice See `INodeAllocator`. This file holds the control loop: it compares the fleet with the policy's target.
contract NodeAllocator is Leases {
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

    /// @dev What one `rebalance` has done so far.
    struct Effort {
        uint256 changes;
        uint256 passed; // See `MAX_PASSED`.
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
    function rebalance() external returns (uint256) {
        Effort memory effort;
        _sweep(State.Starting, effort);
        uint32 smallest = _sweep(State.Active, effort);
        _sweep(State.Draining, effort);

        Plan memory plan = _plan();
        uint256 opened;
        uint256 unfetched;
        if (plan.decision.signal == ScalingPolicy.Signal.Up) (opened, unfetched) = _grow(plan);
        else if (plan.decision.signal == ScalingPolicy.Signal.Down) _shrink(plan, effort);
        if (smallest != 0) effort.changes += _drainIfTooSmall(smallest, unfetched);
        emit ScaleSignal(plan.decision, _census());
        _fetchFees(unfetched);
        return effort.changes + opened;
    }

    /// @inheritdoc INodeAllocator
    function setPaused(bool paused) external restricted {
        _tally.paused = paused;
        emit PausedSet(paused);
    }

    /// @inheritdoc INodeAllocator
    function signal() external view returns (ScalingPolicy.Decision memory decision, Census memory fleet) {
        Plan memory plan = _plan();
        if (plan.decision.signal == ScalingPolicy.Signal.Up) _nextDeal(plan, _filter(), Spending(_loadPurse(), 0));
        return (plan.decision, _census());
    }

    /// @inheritdoc INodeAllocator
    function getSettings() external view returns (Leasing memory leasing, bool paused) {
        return (_leasing, _tally.paused);
    }

    /// @dev Ends a state's overdue leases. Renewals only put leases off, so the earliest time that one look finds
    /// holds until it comes, and the active leases are read about once a term.
    /// @return smallest The remaining lease with the fewest slots, if this looked at them all; otherwise 0.
    function _sweep(State state, Effort memory effort) private returns (uint32 smallest) {
        if (block.timestamp < _nothingDueBefore(state)) return 0;
        uint32 head = _head(state);
        (uint256 earliest, uint256 fewestSlots) = (type(uint32).max, type(uint256).max);
        for (uint32 id = _lists.previous(head); id != head; id = _lists.previous(id)) {
            LeaseWord lease = _leases[id];
            uint256 dueAt = _dueAt(lease);
            if (dueAt <= block.timestamp) {
                if (effort.changes == MAX_SWEPT || effort.passed >= MAX_PASSED) return 0;
                (bool isDue, Reason reason) = _due(id, lease, false);
                if (isDue) {
                    _end(id, lease, reason, effort);
                    continue;
                }
            }
            earliest = Math.min(earliest, dueAt);
            if (lease.slots() < fewestSlots) (smallest, fewestSlots) = (id, lease.slots());
        }
        _setNothingDueBefore(state, uint32(earliest));
    }

    /// @dev Once `reservedSlots` has been raised to its size, a lease would hold a place in the fleet while batch
    /// work starves. One goes at a sweep, if an offer can take its place. So that the rest keep serving, none goes
    /// while any lease starts or drains. This comes after growing, when a fleet that lacks a replacement has a start.
    function _drainIfTooSmall(uint32 id, uint256 unfetched) private returns (uint256 drained) {
        if (_tally.active != _openCount() || _tally.paused) return 0;
        IProviderRegistry.Filter memory filter = _filter();
        uint256 slots = _leases[id].slots();
        if (slots >= filter.minSlots) return 0;
        IProviderRegistry.Deal memory deal = registry.bestOffer(address(this), filter);
        uint256 rent = _openingRent(deal.pricePerHour, deal.minSeconds);
        if (deal.offer != 0 && _affords(Spending(_loadPurse(), unfetched), rent)) drained = _drain(id, 1, slots);
    }

    /// @return opened The new leases.
    /// @return unfetched The fees that they need from the queue.
    function _grow(Plan memory plan) private returns (uint256 opened, uint256 unfetched) {
        uint256 wantedSlots = plan.decision.target * plan.nodeSlots;
        uint256 most = _leasing.maxChanges;
        IProviderRegistry.Filter memory filter = _filter();
        Spending memory spending = Spending(_loadPurse(), 0);
        for (; opened < most && _tally.slots < wantedSlots; ++opened) {
            IProviderRegistry.Deal memory deal = _nextDeal(plan, filter, spending);
            if (deal.offer == 0) break;
            _open(deal, spending.purse);
            // Opening a lease makes no offer fit that did not, so all the searches together pass each one once.
            filter.behind = deal.behind;
        }
        _purse = spending.purse;
        unfetched = spending.unfetched;
    }

    function _shrink(Plan memory plan, Effort memory effort) private {
        uint256 wantedSlots = plan.decision.target * plan.nodeSlots;
        uint256 most = effort.changes + _leasing.maxChanges;
        while (effort.changes < most && effort.passed < MAX_PASSED) {
            (uint32 id, ScalingPolicy.Fleet memory fleet) = _nextToGo();
            if (ScalingPolicy.signalFor(wantedSlots, fleet) != ScalingPolicy.Signal.Down) break;
            LeaseWord lease = _leases[id];
            if (!lease.isLive()) {
                // The sweep stopped short of it. A lease that missed its start has earned nothing.
                (, Reason reason) = _due(id, lease, false);
                _end(id, lease, reason, effort);
            } else if (lease.isIn(State.Starting)) {
                _end(id, lease, Reason.Cancelled, effort);
            } else {
                uint256 spareSlots = fleet.slots - _tally.startingSlots - wantedSlots;
                effort.changes += _drain(id, most - effort.changes, spareSlots);
            }
        }
    }

    function _end(uint32 id, LeaseWord lease, Reason reason, Effort memory effort) private {
        effort.passed += _close(id, lease, reason);
        ++effort.changes;
    }

    function _plan() private view returns (Plan memory plan) {
        (, ScalingPolicy.Fleet memory fleet) = _nextToGo();
        (plan.decision, plan.nodeSlots, plan.maxNodes) = scaler.decide(fleet);
    }

    /// @dev The terms of the next lease. If none can open, returns no offer and writes the reason into the plan.
    function _nextDeal(Plan memory plan, IProviderRegistry.Filter memory filter, Spending memory spending)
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
            } else if (!_affords(spending, _openingRent(deal.pricePerHour, deal.minSeconds))) {
                decision.cause = ScalingPolicy.Cause.Budget;
            } else {
                return deal;
            }
        }
        deal.offer = 0;
        decision.shortfall += decision.target - _tally.slots / plan.nodeSlots;
    }

    /// @dev A starting lease goes before a running one, and then the dearest and newest. But cancelling pays rent for
    /// a node that no one has seen, so a provider could earn it by faking demand and taking that back. Only the admin's
    /// change of settings therefore cancels a start. Any other must be attested or miss its deadline, and until then a
    /// running lease goes only if the fleet could spare it and all the starting ones too.
    function _nextToGo() private view returns (uint32 id, ScalingPolicy.Fleet memory fleet) {
        fleet.slots = _tally.slots;
        if (_tally.starting != 0) {
            id = _lists.previous(_head(State.Starting));
            if (_billing[id].openedAt() <= scaler.changedAt()) {
                fleet.nextToGo = _leases[id].slots();
                return (id, fleet);
            }
        }
        id = _lists.previous(_head(State.Active));
        if (_tally.active != 0) fleet.nextToGo = _leases[id].slots() + _tally.startingSlots;
    }

    /// @dev A node with no slot beyond the reserved ones could never run batch work.
    function _filter() private view returns (IProviderRegistry.Filter memory) {
        uint256 minSlots = uint256(queue.getServing().reservedSlots) + 1;
        return IProviderRegistry.Filter(_leasing.maxPricePerHour, minSlots, _leasing.maxMinSeconds, 0);
    }
}
