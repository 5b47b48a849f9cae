// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {INodeAllocator} from "../interfaces/INodeAllocator.sol";
import {IProviderRegistry} from "../interfaces/IProviderRegistry.sol";
import {SortedList} from "../libraries/SortedList.sol";
import {BillingWord} from "./BillingWord.sol";
import {LeaseWord} from "./LeaseWord.sol";

/// @notice Where the allocator keeps leases, with a list and a count of those in each open state.
abstract contract LeaseBook is INodeAllocator {
    using SortedList for SortedList.Links;

    /// @dev The `Census`, in one word with the rest of what every `rebalance` reads.
    struct Tally {
        uint16 starting;
        uint16 active;
        uint16 draining;
        uint32 slots;
        uint32 startingSlots;
        uint32 lastLease;
        bool paused; // No lease opens.
        uint96 nothingDueBefore; // 32 bits for each open state, from the low end; see `_nothingDueBefore`.
    }

    IProviderRegistry public immutable registry;

    Tally internal _tally;
    LeaseWord[2 ** 32] internal _leases;
    BillingWord[2 ** 32] internal _billing;
    /// @dev Starting and active leases by price per slot, so that the last is the dearest and newest. Draining ones
    /// in no order that matters.
    SortedList.Links internal _lists;

    constructor(IProviderRegistry registry_) {
        registry = registry_;
        _lists.create(_head(State.Starting));
        _lists.create(_head(State.Active));
        _lists.create(_head(State.Draining));
    }

    /// @inheritdoc INodeAllocator
    function openLeases() external view returns (uint32[] memory ids, Lease[] memory leases) {
        ids = new uint32[](_openCount());
        leases = new Lease[](ids.length);
        uint256 count;
        for (State state = State.Starting; state <= State.Draining; state = State(uint8(state) + 1)) {
            for (uint32 id = _lists.next(_head(state)); id != _head(state); id = _lists.next(id)) {
                ids[count] = id;
                leases[count++] = getLease(id);
            }
        }
    }

    /// @inheritdoc INodeAllocator
    function standing(uint32 id) external view returns (uint256 slots, uint256 attestedAt, bool live) {
        LeaseWord lease = _leases[id];
        live = lease.isLive();
        return (live && lease.isIn(State.Active) ? lease.slots() : 0, lease.attestedAt(), live);
    }

    /// @inheritdoc INodeAllocator
    function getLease(uint32 id) public view returns (Lease memory) {
        LeaseWord lease = _leases[id];
        BillingWord billing = _billing[id];
        return Lease({
            state: lease.state(),
            strikes: uint8(lease.strikes()),
            usedFees: lease.usedFees(),
            slots: uint16(lease.slots()),
            pricePerHour: uint80(lease.pricePerHour()),
            expiry: uint32(lease.expiry()),
            attestedAt: uint32(lease.attestedAt()),
            billedFrom: uint32(lease.billedFrom()),
            reservedSeconds: uint32(lease.reservedSeconds()),
            offer: billing.offer(),
            openedAt: billing.openedAt(),
            paidStartSeconds: billing.paidStartSeconds(),
            minSeconds: billing.minSeconds(),
            paidSeconds: lease.isOpen() ? billing.paidSeconds() : uint32(lease.reservedSeconds()),
            drainedAt: uint32(lease.drainedAt())
        });
    }

    /// @inheritdoc INodeAllocator
    function providerOf(uint32 id) public view returns (address) {
        return registry.providerOf(_billing[id].offer());
    }

    /// @dev Stores a starting or active lease, and adds it to the list and the count of its state.
    function _enter(uint32 id, LeaseWord lease) internal {
        _leases[id] = lease;
        State state = lease.state();
        _expect(state, lease.expiry() + 1);
        _lists.insert(_head(state), id, _pricePerSlot);
        // At most 1,024 leases of 1,024 slots are open.
        unchecked {
            uint32 slots = uint32(lease.slots());
            if (state == State.Starting) {
                (_tally.starting, _tally.slots, _tally.startingSlots) =
                (_tally.starting + 1, _tally.slots + slots, _tally.startingSlots + slots);
            } else {
                (_tally.active, _tally.slots) = (_tally.active + 1, _tally.slots + slots);
            }
        }
    }

    /// @dev Takes an open lease out of the list and the count of its state.
    function _leave(uint32 id, LeaseWord lease) internal {
        _lists.remove(id);
        if (lease.isIn(State.Draining)) {
            --_tally.draining;
            return;
        }
        uint32 slots = uint32(lease.slots());
        if (lease.isIn(State.Starting)) {
            (_tally.starting, _tally.slots, _tally.startingSlots) =
            (_tally.starting - 1, _tally.slots - slots, _tally.startingSlots - slots);
        } else {
            (_tally.active, _tally.slots) = (_tally.active - 1, _tally.slots - slots);
        }
    }

    /// @dev Notes that a lease in `state` may be due at `time`.
    function _expect(State state, uint256 time) internal {
        if (time < _nothingDueBefore(state)) _setNothingDueBefore(state, uint32(time));
    }

    function _setNothingDueBefore(State state, uint32 time) internal {
        uint8 shift = _shiftOf(state);
        _tally.nothingDueBefore = _tally.nothingDueBefore & ~(uint96(type(uint32).max) << shift) | uint96(time) << shift;
    }

    /// @dev No lease in `state` can be ended for being overdue before this time.
    function _nothingDueBefore(State state) internal view returns (uint32) {
        return uint32(_tally.nothingDueBefore >> _shiftOf(state));
    }

    function _census() internal view returns (Census memory) {
        return Census(_tally.starting, _tally.active, _tally.draining, _tally.slots, _tally.lastLease);
    }

    function _openCount() internal view returns (uint256) {
        (uint256 starting, uint256 active, uint256 draining) = (_tally.starting, _tally.active, _tally.draining);
        return starting + active + draining;
    }

    /// @dev The heads take the highest ids, where they share a word.
    function _head(State state) internal pure returns (uint32) {
        return ~uint32(state);
    }

    function _pricePerSlot(uint32 id) private view returns (uint256) {
        LeaseWord lease = _leases[id];
        return (lease.pricePerHour() << 32) / lease.slots();
    }

    function _shiftOf(State state) private pure returns (uint8) {
        // The open states are numbered from 1 to 3.
        unchecked {
            return (uint8(state) - 1) << 5;
        }
    }
}
