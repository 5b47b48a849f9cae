// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {INodeAllocator} from "../interfaces/INodeAllocator.sol";
import {IProviderRegistry} from "../interfaces/IProviderRegistry.sol";
import {Bounds} from "../libraries/Bounds.sol";
import {Fees, Terms} from "../libraries/Fees.sol";
import {Purse, Rent} from "../libraries/Rent.sol";
import {SortedList} from "../libraries/SortedList.sol";
import {BillingWord, BillingWords} from "./BillingWord.sol";
import {LeaseBook} from "./LeaseBook.sol";
import {LeaseWord, LeaseWords} from "./LeaseWord.sol";
import {Treasury} from "./Treasury.sol";

/// @notice The life of a lease, from opening to its last payment.
abstract contract Leases is LeaseBook, Treasury {
    using Rent for Purse;
    using SortedList for SortedList.Links;

    /// @dev Ending a lease may put its offer back into the ranking, behind any number that can't be taken. A call ends
    /// no more leases once it has passed this many.
    uint256 internal constant MAX_PASSED = 512;

    Leasing internal _leasing;

    constructor(Leasing memory leasing) {
        _setLeasing(leasing);
    }

    /// @inheritdoc INodeAllocator
    function attest(uint32[] calldata healthy, uint32[] calldata unhealthy) external restricted {
        Spending memory spending = Spending(_loadPurse(), 0);
        _renewAll(healthy, spending);
        _purse = spending.purse;
        uint256 passed;
        for (uint256 i; i < unhealthy.length; ++i) {
            uint32 id = unhealthy[i];
            LeaseWord lease = _leases[id];
            // A node that is still loading is not unhealthy: its start deadline judges it.
            if (!lease.isLive() || lease.isIn(State.Starting)) continue;
            lease = lease.withStrikes(lease.strikes() + 1);
            _leases[id] = lease;
            if (lease.strikes() < _leasing.maxStrikes) continue;
            if (passed < MAX_PASSED) {
                passed += _close(id, lease, Reason.Unhealthy);
            } else {
                // It stops now all the same, and `rebalance` ends it.
                _leases[id] = lease.withExpiry(block.timestamp - 1);
                _expect(lease.state(), block.timestamp);
            }
        }
        emit Attested(msg.sender, healthy, unhealthy);
        _fetchFees(spending.unfetched);
    }

    /// @inheritdoc INodeAllocator
    function decline(uint32 id) external {
        LeaseWord lease = _leases[id];
        if (!lease.isOpen()) revert LeaseNotOpen(id);
        if (!_callerKeeps(id)) revert NotKeeper(id, msg.sender);
        // A lease that is over anyway must not cost its provider the minimum term.
        (bool isDue, Reason reason) = _due(id, lease, true);
        _close(id, lease, isDue ? reason : Reason.Declined);
    }

    /// @inheritdoc INodeAllocator
    function release(uint32[] calldata ids) external returns (uint256 changes) {
        uint256 passed;
        for (uint256 i; i < ids.length && passed < MAX_PASSED; ++i) {
            uint32 id = ids[i];
            LeaseWord lease = _leases[id];
            if (!lease.isOpen()) continue;
            (bool isDue, Reason reason) = _due(id, lease, true);
            if (!isDue) continue;
            passed += _close(id, lease, reason);
            ++changes;
        }
    }

    /// @inheritdoc INodeAllocator
    function collectRent(uint32[] calldata ids) external {
        for (uint256 i; i < ids.length; ++i) {
            uint32 id = ids[i];
            LeaseWord lease = _leases[id];
            if (!lease.isOpen()) continue;
            uint256 earned = lease.attestedAt() - lease.billedFrom();
            _pay(id, providerOf(id), Rent.between(lease.pricePerHour(), _billing[id].paidSeconds(), earned));
            _billing[id] = _billing[id].withPaidSeconds(uint32(earned));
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
            if (_leases[ids[i]].attestedAt() == 0) continue;
            uint128 share = uint128(Fees.shareDown(amounts[i], terms.providerBps));
            _balances[providerOf(ids[i])] += share;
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

    /// @dev The purse must hold the deal's `_openingRent`.
    function _open(IProviderRegistry.Deal memory deal, Purse memory purse) internal {
        uint32 id = ++_tally.lastLease;
        uint256 reserved = _openingSeconds(deal.minSeconds);
        LeaseWord lease = LeaseWords.starting(deal.pricePerHour, deal.slots, block.timestamp + _leasing.startSeconds);
        bool usedFees = purse.take(Rent.upTo(deal.pricePerHour, reserved));
        _enter(id, lease.withReservedSeconds(reserved).usingFees(usedFees));
        _billing[id] = BillingWords.opening(deal.offer, deal.minSeconds, _leasing.paidStartSeconds);
        emit LeaseOpened(id, deal.offer, deal.pricePerHour, deal.slots);
        registry.takeNode(deal.offer, deal.behind);
    }

    /// @dev Starts to drain `last`, which must be live and active, and the live leases before it in the active list, for as
    /// long as they come to no more than `most` leases and `mostSlots` slots. Moving them together saves gas.
    function _drain(uint32 last, uint256 most, uint256 mostSlots) internal returns (uint16 count) {
        uint32 first;
        uint256 slots;
        uint256 earliest = block.timestamp + _leasing.drainSeconds;
        for (uint32 id = last; count < most; id = _lists.previous(id)) {
            LeaseWord lease = _leases[id];
            // A list's head reads as a lease that never existed.
            if (!lease.isLive() || slots + lease.slots() > mostSlots) break;
            _leases[id] = lease.withState(State.Draining).withDrainedAt(block.timestamp);
            (first, count, slots) = (id, count + 1, slots + lease.slots());
            if (lease.expiry() < earliest) earliest = lease.expiry();
            emit LeaseDraining(id);
        }
        _lists.move(first, last, _head(State.Draining));
        _expect(State.Draining, earliest);
        (_tally.active, _tally.draining, _tally.slots) =
        (_tally.active - count, _tally.draining + count, _tally.slots - uint32(slots));
    }

    /// @return The offers that the registry passed; see `MAX_PASSED`.
    function _close(uint32 id, LeaseWord lease, Reason reason) internal returns (uint256) {
        bool failed = reason >= Reason.MissedStart;
        BillingWord billing = _billing[id];
        (uint32 offer, uint256 paidSeconds, uint256 earned) =
            (billing.offer(), billing.paidSeconds(), _earnedSeconds(lease, billing, failed));
        IProviderRegistry.Ending ending = IProviderRegistry.Ending.Served;
        if (failed) ending = IProviderRegistry.Ending.Failed;
        else if (reason == Reason.Cancelled) ending = IProviderRegistry.Ending.Cancelled;

        _leave(id, lease);
        State state = failed ? State.Failed : State.Released;
        _leases[id] = lease.withState(state).withReservedSeconds(earned);
        uint256 unearned = Rent.between(lease.pricePerHour(), earned, lease.reservedSeconds());
        _purse.giveBack(uint128(unearned), lease.usedFees());
        emit LeaseEnded(id, state, reason);
        (address provider, uint256 passed) = registry.returnNode(offer, ending);
        _pay(id, provider, Rent.between(lease.pricePerHour(), paidSeconds, earned));
        return passed;
    }

    /// @dev Whether an open lease has expired, missed its start or finished draining, and if so which.
    /// @param keeperMayHurry Whether the lease's own keeper is spared the wait for fast-lane requests.
    function _due(uint32 id, LeaseWord lease, bool keeperMayHurry) internal view returns (bool isDue, Reason) {
        if (block.timestamp > lease.expiry()) {
            if (lease.isIn(State.Starting)) return (true, Reason.MissedStart);
            return (true, lease.strikes() == 0 ? Reason.Expired : Reason.Unhealthy);
        }
        isDue = lease.isIn(State.Draining)
            && (block.timestamp >= _drainedBy(lease) || (keeperMayHurry && _callerKeeps(id)))
            && queue.heldClaims(id) == 0;
        return (isDue, Reason.Drained);
    }

    /// @dev The first time at which anyone could end an open lease.
    function _dueAt(LeaseWord lease) internal view returns (uint256 time) {
        time = lease.expiry() + 1;
        if (lease.isIn(State.Draining)) time = Math.min(time, _drainedBy(lease));
    }

    function _openingRent(uint256 pricePerHour, uint256 minSeconds) internal view returns (uint256) {
        return Rent.upTo(pricePerHour, _openingSeconds(minSeconds));
    }

    function _renewAll(uint32[] calldata ids, Spending memory spending) private {
        Purse memory purse = spending.purse;
        // What the purse could still spend, of which the last `fees` are fees.
        (uint256 left, uint256 fees) = (purse.spendable(), purse.fees);
        uint256 until = block.timestamp + _leasing.termSeconds;
        for (uint256 i; i < ids.length; ++i) {
            uint32 id = ids[i];
            LeaseWord lease = _leases[id];
            if (block.timestamp > lease.expiry()) continue;
            if (!lease.isIn(State.Active)) {
                if (!lease.isOpen()) continue;
                if (lease.isIn(State.Starting)) {
                    lease = _activate(id, lease, until);
                } else if (queue.heldClaims(id) == 0) {
                    // An idle draining lease gets no more time.
                    _leases[id] = lease.attested();
                    continue;
                }
            }

            // Billing began before `until`, and each other difference follows the comparison that makes it safe.
            unchecked {
                (uint256 reserved, uint256 total) = (lease.reservedSeconds(), until - lease.billedFrom());
                if (total <= reserved) {
                    // A shorter term never takes back time that was promised.
                    _leases[id] = lease.renewed(Math.max(until, lease.expiry()), reserved);
                    continue;
                }
                if (total > LeaseWords.MAX_RESERVED_SECONDS) {
                    _windDown(id, lease);
                    continue;
                }
                uint256 rent = Rent.upTo(lease.pricePerHour(), total) - Rent.upTo(lease.pricePerHour(), reserved);
                if (rent > left) {
                    left += _countQueuedFees(spending);
                    fees = purse.fees;
                    if (rent > left) {
                        _windDown(id, lease);
                        continue;
                    }
                }
                left -= rent;
                _leases[id] = lease.renewed(until, total).usingFees(left < fees);
            }
        }
        purse.take(purse.spendable() - left);
    }

    /// @dev For a healthy lease that can't be renewed.
    function _windDown(uint32 id, LeaseWord lease) private {
        _leases[id] = lease.attested();
        if (lease.isIn(State.Active)) _drain(id, 1, lease.slots());
    }

    function _activate(uint32 id, LeaseWord lease, uint256 until) private returns (LeaseWord active) {
        _leave(id, lease);
        uint256 paidStartSeconds = _startSeconds(_billing[id]);
        _billing[id] = _billing[id].withPaidStartSeconds(uint16(paidStartSeconds));
        uint256 billedFrom = block.timestamp - paidStartSeconds;
        uint256 expiry = Math.min(until, billedFrom + lease.reservedSeconds());
        active = lease.withState(State.Active).withBilledFrom(billedFrom).withExpiry(expiry);
        _enter(id, active);
        emit LeaseActivated(id);
    }

    function _pay(uint32 id, address provider, uint256 amount) private {
        if (amount == 0) return;
        _balances[provider] += amount;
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
        // A shorter `drainSeconds` brings draining leases due sooner.
        _expect(State.Draining, 0);
        emit LeasingSet(leasing);
    }

    /// @dev All the seconds that a lease has earned if it ends now. After a strike, only attested time counts.
    function _earnedSeconds(LeaseWord lease, BillingWord billing, bool failed) private view returns (uint256) {
        (uint256 paidStartSeconds, uint256 minSeconds) = (billing.paidStartSeconds(), billing.minSeconds());
        if (lease.isIn(State.Starting)) return failed ? 0 : _startSeconds(billing);
        uint256 until = lease.strikes() == 0 ? Math.min(block.timestamp, lease.expiry()) : lease.attestedAt();
        // Billing began by the first attestation, and the sum is of 32-bit numbers.
        unchecked {
            uint256 earned = until - lease.billedFrom();
            return failed ? earned : Math.max(earned, paidStartSeconds + minSeconds);
        }
    }

    function _startSeconds(BillingWord billing) private view returns (uint256) {
        return Math.min(block.timestamp - billing.openedAt(), billing.paidStartSeconds());
    }

    /// @dev When a draining lease has had its time for fast-lane requests.
    function _drainedBy(LeaseWord lease) private view returns (uint256) {
        // A sum of 32-bit numbers.
        unchecked {
            return lease.drainedAt() + _leasing.drainSeconds;
        }
    }

    function _openingSeconds(uint256 minSeconds) private view returns (uint256) {
        (uint256 paidStartSeconds, uint256 termSeconds) = (_leasing.paidStartSeconds, _leasing.termSeconds);
        return paidStartSeconds + Math.max(minSeconds, termSeconds);
    }

    function _callerKeeps(uint32 id) private view returns (bool) {
        return registry.actsFor(msg.sender, providerOf(id));
    }
}
