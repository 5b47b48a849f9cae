// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {INodeAllocator} from "../interfaces/INodeAllocator.sol";
import {IProviderRegistry} from "../interfaces/IProviderRegistry.sol";
import {IRequestQueue} from "../interfaces/IRequestQueue.sol";
import {Bounds} from "../libraries/Bounds.sol";
import {Fees, Terms} from "../libraries/Fees.sol";
import {Purse, Rent} from "../libraries/Rent.sol";
import {SortedList} from "../libraries/SortedList.sol";
import {Treasury} from "./Treasury.sol";

/// @notice The life of a lease, from opening to its last payment.
abstract contract Leases is Treasury {
    using Rent for Purse;
    using SortedList for SortedList.List;

    IProviderRegistry public immutable registry;

    Leasing internal _leasing;
    Census internal _census;
    mapping(uint256 lease => Lease) internal _leases;
    /// @dev Starting and active leases by price per slot, so that the last is the dearest and newest. Draining ones
    /// in the order in which they began to drain.
    mapping(State state => SortedList.List) internal _lists;

    constructor(IProviderRegistry registry_, Leasing memory leasing) {
        registry = registry_;
        _setLeasing(leasing);
    }

    /// @inheritdoc INodeAllocator
    function attest(uint32[] calldata healthy, uint32[] calldata unhealthy) external restricted {
        collectFees();
        Purse memory purse = _loadPurse();
        uint32 renewedUntil = uint32(block.timestamp + _leasing.termSeconds);
        for (uint256 i; i < healthy.length; ++i) {
            _renew(healthy[i], renewedUntil, purse);
        }
        for (uint256 i; i < unhealthy.length; ++i) {
            Lease storage lease = _leases[unhealthy[i]];
            // A node that is still loading is not unhealthy: its start deadline judges it.
            if (!_isLive(lease) || lease.state == State.Starting) continue;
            if (++lease.strikes >= _leasing.maxStrikes) _close(unhealthy[i], Reason.Unhealthy, purse);
        }
        _purse = purse;
        emit Attested(msg.sender, healthy, unhealthy);
    }

    /// @inheritdoc INodeAllocator
    function decline(uint32 id) external {
        if (!_isOpen(_leases[id])) revert LeaseNotOpen(id);
        if (!_callerKeeps(id)) revert NotKeeper(id, msg.sender);
        Purse memory purse = _loadPurse();
        // A lease that is over anyway must not cost its provider the minimum term.
        if (!_closeIfDue(id, true, purse)) _close(id, Reason.Declined, purse);
        _purse = purse;
    }

    /// @inheritdoc INodeAllocator
    function release(uint32[] calldata ids) external returns (uint256 changes) {
        Purse memory purse = _loadPurse();
        for (uint256 i; i < ids.length; ++i) {
            if (_isOpen(_leases[ids[i]]) && _closeIfDue(ids[i], true, purse)) ++changes;
        }
        _purse = purse;
    }

    /// @inheritdoc INodeAllocator
    function collectRent(uint32[] calldata ids) external {
        for (uint256 i; i < ids.length; ++i) {
            Lease storage lease = _leases[ids[i]];
            if (_isOpen(lease)) _pay(ids[i], providerOf(ids[i]), lease.attestedAt - lease.billedFrom);
        }
    }

    /// @inheritdoc INodeAllocator
    function payForService(uint32[] calldata ids, uint96[] calldata amounts) external payable {
        Bounds.check("amounts", amounts.length, ids.length, ids.length);
        (Terms memory terms,) = queue.getTerms();
        uint128 total;
        uint128 providerShares;
        for (uint256 i; i < ids.length; ++i) {
            total += amounts[i];
            // No provider earns through a lease that never ran, and naming one blocks no settlement.
            if (_leases[ids[i]].attestedAt == 0) continue;
            uint128 share = uint128(Fees.shareDown(amounts[i], terms.providerBps));
            balanceOf[providerOf(ids[i])] += share;
            providerShares += share;
        }
        _purse.fees += total - providerShares;
        emit ServicePaid(msg.sender, ids, amounts);
        _receive(total);
    }

    /// @inheritdoc INodeAllocator
    function setLeasing(Leasing calldata leasing) external restricted {
        _setLeasing(leasing);
    }

    /// @inheritdoc INodeAllocator
    function getLease(uint32 id) external view returns (Lease memory) {
        return _leases[id];
    }

    /// @inheritdoc INodeAllocator
    function openLeases() external view returns (uint32[] memory ids, Lease[] memory leases) {
        ids = new uint32[](_openCount());
        leases = new Lease[](ids.length);
        uint256 count;
        for (State state = State.Starting; state <= State.Draining; state = State(uint8(state) + 1)) {
            for (uint32 id = _lists[state].next(0); id != 0; id = _lists[state].next(id)) {
                ids[count] = id;
                leases[count++] = _leases[id];
            }
        }
    }

    /// @inheritdoc INodeAllocator
    function standing(uint32 id) external view returns (uint256 slots, uint256 attestedAt, bool live) {
        Lease storage lease = _leases[id];
        live = _isLive(lease);
        return (live && lease.state == State.Active ? lease.slots : 0, lease.attestedAt, live);
    }

    /// @inheritdoc INodeAllocator
    function providerOf(uint32 id) public view returns (address) {
        return registry.providerOf(_leases[id].offer);
    }

    /// @dev The purse must hold `_openingRent(deal)`.
    function _open(IProviderRegistry.Deal memory deal, Purse memory purse) internal {
        uint32 id = ++_census.lastLease;
        ++_census.starting;
        _census.slots += deal.slots;
        _leases[id] = Lease({
            state: State.Starting,
            strikes: 0,
            usedFees: purse.take(_openingRent(deal)),
            slots: deal.slots,
            pricePerHour: deal.pricePerHour,
            expiry: uint32(block.timestamp + _leasing.startSeconds),
            attestedAt: 0,
            billedFrom: 0,
            reservedSeconds: _openingSeconds(deal),
            offer: deal.offer,
            openedAt: uint32(block.timestamp),
            paidStartSeconds: _leasing.paidStartSeconds,
            minSeconds: deal.minSeconds,
            paidSeconds: 0,
            drainedAt: 0
        });
        _lists[State.Starting].insertFromBack(id, _pricePerSlot);
        emit LeaseOpened(id, deal.offer, deal.pricePerHour, deal.slots);
        registry.takeNode(deal.offer);
    }

    /// @dev The lease must be active.
    function _drain(uint32 id) internal {
        _leaveState(id);
        _leases[id].state = State.Draining;
        _leases[id].drainedAt = uint32(block.timestamp);
        ++_census.draining;
        _lists[State.Draining].append(id);
        emit LeaseDraining(id);
    }

    /// @dev Ends an open lease that has expired, missed its start or finished draining.
    /// @param keeperMayHurry Whether the lease's own keeper is spared the wait for fast-lane requests.
    function _closeIfDue(uint32 id, bool keeperMayHurry, Purse memory purse) internal returns (bool) {
        Lease storage lease = _leases[id];
        Reason reason;
        if (block.timestamp > lease.expiry) {
            if (lease.state == State.Starting) reason = Reason.MissedStart;
            else reason = lease.strikes == 0 ? Reason.Expired : Reason.Unhealthy;
        } else if (
            lease.state == State.Draining
                && (block.timestamp >= lease.drainedAt + _leasing.drainSeconds || (keeperMayHurry && _callerKeeps(id)))
                && !_holdsClaims(id)
        ) {
            reason = Reason.Drained;
        } else {
            return false;
        }
        _close(id, reason, purse);
        return true;
    }

    function _close(uint32 id, Reason reason, Purse memory purse) internal {
        Lease storage lease = _leases[id];
        bool failed = reason >= Reason.MissedStart;
        uint32 earned = _earnedSeconds(lease, failed);
        IProviderRegistry.Ending ending = IProviderRegistry.Ending.Served;
        if (failed) ending = IProviderRegistry.Ending.Failed;
        else if (reason == Reason.Cancelled) ending = IProviderRegistry.Ending.Cancelled;

        _leaveState(id);
        lease.state = failed ? State.Failed : State.Released;
        uint256 unearned = Rent.between(lease.pricePerHour, earned, lease.reservedSeconds);
        purse.giveBack(uint128(unearned), lease.usedFees, _budget.cap);
        emit LeaseEnded(id, lease.state, reason);
        _pay(id, registry.returnNode(lease.offer, ending), earned);
    }

    function _openingRent(IProviderRegistry.Deal memory deal) internal view returns (uint256) {
        return Rent.between(deal.pricePerHour, 0, _openingSeconds(deal));
    }

    function _openCount() internal view returns (uint256) {
        return uint256(_census.starting) + _census.active + _census.draining;
    }

    function _renew(uint32 id, uint32 until, Purse memory purse) private {
        Lease storage lease = _leases[id];
        if (!_isLive(lease)) return;
        State state = lease.state;
        if (state == State.Starting) _activate(id, until);

        // A shorter term never takes back time that was promised, and an idle draining lease gets no more.
        uint32 expiry = lease.expiry;
        if (until > expiry && (state != State.Draining || _holdsClaims(id))) {
            if (_reserve(lease, until - lease.billedFrom, purse)) expiry = until;
            else if (state != State.Draining) _drain(id);
        }
        (lease.strikes, lease.expiry, lease.attestedAt) = (0, expiry, uint32(block.timestamp));
    }

    function _activate(uint32 id, uint32 until) private {
        Lease storage lease = _leases[id];
        _leaveState(id);
        lease.state = State.Active;
        lease.paidStartSeconds = _startSeconds(lease);
        lease.billedFrom = uint32(block.timestamp) - lease.paidStartSeconds;
        lease.expiry = uint32(Math.min(until, lease.billedFrom + lease.reservedSeconds));
        ++_census.active;
        _census.slots += lease.slots;
        _lists[State.Active].insertFromBack(id, _pricePerSlot);
        emit LeaseActivated(id);
    }

    /// @dev Makes the lease's reserved rent cover `total` seconds, if the purse allows.
    function _reserve(Lease storage lease, uint32 total, Purse memory purse) private returns (bool) {
        uint32 reserved = lease.reservedSeconds;
        if (total <= reserved) return true;
        uint256 rent = Rent.between(lease.pricePerHour, reserved, total);
        if (rent > purse.spendable()) return false;
        if (purse.take(rent)) lease.usedFees = true;
        lease.reservedSeconds = total;
        return true;
    }

    function _leaveState(uint32 id) private {
        Lease storage lease = _leases[id];
        _lists[lease.state].remove(id);
        if (lease.state == State.Draining) {
            --_census.draining;
            return;
        }
        _census.slots -= lease.slots;
        if (lease.state == State.Starting) --_census.starting;
        else --_census.active;
    }

    /// @dev Credits the rent for the lease's first `earned` seconds, less what was credited before.
    function _pay(uint32 id, address provider, uint32 earned) private {
        Lease storage lease = _leases[id];
        uint256 amount = Rent.between(lease.pricePerHour, lease.paidSeconds, earned);
        if (amount == 0) return;
        lease.paidSeconds = earned;
        balanceOf[provider] += amount;
        emit RentPaid(id, provider, amount);
    }

    function _setLeasing(Leasing memory leasing) private {
        Bounds.check("maxPricePerHour", leasing.maxPricePerHour, 1, type(uint80).max);
        Bounds.check("maxMinSeconds", leasing.maxMinSeconds, 0, 1 days);
        Bounds.check("startSeconds", leasing.startSeconds, 5, 4 hours);
        Bounds.check("paidStartSeconds", leasing.paidStartSeconds, 0, leasing.startSeconds);
        Bounds.check("termSeconds", leasing.termSeconds, 5, 4 hours);
        Bounds.check("drainSeconds", leasing.drainSeconds, 0, leasing.termSeconds);
        Bounds.check("maxStrikes", leasing.maxStrikes, 1, 10);
        Bounds.check("maxChanges", leasing.maxChanges, 1, 32);
        _leasing = leasing;
        emit LeasingSet(leasing);
    }

    /// @dev All the seconds that a lease has earned if it ends now. After a strike, only attested time counts.
    function _earnedSeconds(Lease storage lease, bool failed) private view returns (uint32) {
        if (lease.state == State.Starting) return failed ? 0 : _startSeconds(lease);
        uint32 until = lease.strikes == 0 ? uint32(Math.min(block.timestamp, lease.expiry)) : lease.attestedAt;
        uint32 earned = until - lease.billedFrom;
        return failed ? earned : uint32(Math.max(earned, lease.paidStartSeconds + lease.minSeconds));
    }

    function _startSeconds(Lease storage lease) private view returns (uint32) {
        return uint32(Math.min(block.timestamp - lease.openedAt, lease.paidStartSeconds));
    }

    function _openingSeconds(IProviderRegistry.Deal memory deal) private view returns (uint32) {
        return uint32(_leasing.paidStartSeconds + Math.max(deal.minSeconds, _leasing.termSeconds));
    }

    function _pricePerSlot(uint32 id) private view returns (uint256) {
        return (uint256(_leases[id].pricePerHour) << 32) / _leases[id].slots;
    }

    function _holdsClaims(uint32 id) private view returns (bool) {
        IRequestQueue.Holding memory holding = queue.getHolding(id);
        return holding.interactive != 0 || holding.batch != 0;
    }

    function _callerKeeps(uint32 id) private view returns (bool) {
        return registry.actsFor(msg.sender, providerOf(id));
    }

    function _isOpen(Lease storage lease) private view returns (bool) {
        return lease.state != State.None && lease.state <= State.Draining;
    }

    /// @dev A lease that never existed has expiry 0.
    function _isLive(Lease storage lease) private view returns (bool) {
        return lease.state <= State.Draining && block.timestamp <= lease.expiry;
    }
}
