// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";
import {INodeAllocator} from "../interfaces/INodeAllocator.sol";

/// @notice The part of `INodeAllocator.Lease` that a claim reads and that renewing and draining write, in one word.
/// @dev | 80 bits pricePerHour | 32 expiry | 32 attestedAt | 32 billedFrom | 32 drainedAt | 29 reservedSeconds |
/// | 11 slots | 4 strikes | 1 usedFees | 3 state |
type LeaseWord is uint256;

using LeaseWords for LeaseWord global;

/// @dev Callers keep each value within its field: times fit 32 bits, slots end at 1,024 and strikes at 10.
library LeaseWords {
    /// @dev Seventeen years.
    uint256 internal constant MAX_RESERVED_SECONDS = 2 ** 29 - 1;

    uint256 private constant PRICE = 176;
    uint256 private constant EXPIRY = 144;
    uint256 private constant ATTESTED_AT = 112;
    uint256 private constant BILLED_FROM = 80;
    uint256 private constant DRAINED_AT = 48;
    uint256 private constant RESERVED = 19;
    uint256 private constant SLOTS = 8;
    uint256 private constant STRIKES = 4;
    uint256 private constant USED_FEES = 3;
    uint256 private constant STATE = 0;

    uint256 private constant TIME_MASK = type(uint32).max;
    uint256 private constant STRIKES_MASK = 0xf;
    uint256 private constant RENEWED_FIELDS =
        TIME_MASK << EXPIRY | TIME_MASK << ATTESTED_AT | MAX_RESERVED_SECONDS << RESERVED | STRIKES_MASK << STRIKES;

    function starting(uint80 pricePerHour_, uint16 slots_, uint256 startDeadline) internal pure returns (LeaseWord) {
        return LeaseWord.wrap(
            uint256(pricePerHour_) << PRICE | startDeadline << EXPIRY | uint256(slots_) << SLOTS
                | uint256(INodeAllocator.State.Starting)
        );
    }

    function withState(LeaseWord self, INodeAllocator.State state_) internal pure returns (LeaseWord) {
        return set(self, STATE, 3, uint256(state_));
    }

    function withExpiry(LeaseWord self, uint256 time) internal pure returns (LeaseWord) {
        return set(self, EXPIRY, 32, time);
    }

    function withBilledFrom(LeaseWord self, uint256 time) internal pure returns (LeaseWord) {
        return set(self, BILLED_FROM, 32, time);
    }

    function withDrainedAt(LeaseWord self, uint256 time) internal pure returns (LeaseWord) {
        return set(self, DRAINED_AT, 32, time);
    }

    function withStrikes(LeaseWord self, uint256 count) internal pure returns (LeaseWord) {
        return set(self, STRIKES, 4, count);
    }

    function withReservedSeconds(LeaseWord self, uint256 total) internal pure returns (LeaseWord) {
        return set(self, RESERVED, 29, total);
    }

    /// @notice Once set, `usedFees` stays set.
    function usingFees(LeaseWord self, bool used) internal pure returns (LeaseWord) {
        return LeaseWord.wrap(LeaseWord.unwrap(self) | SafeCast.toUint(used) << USED_FEES);
    }

    /// @notice Found healthy now, which clears its strikes.
    function attested(LeaseWord self) internal view returns (LeaseWord) {
        return renewed(self, expiry(self), reservedSeconds(self));
    }

    /// @notice `attested`, with a new expiry and the rent reserved for it.
    function renewed(LeaseWord self, uint256 expiry_, uint256 reservedSeconds_) internal view returns (LeaseWord) {
        uint256 kept = LeaseWord.unwrap(self) & ~RENEWED_FIELDS;
        return LeaseWord.wrap(kept | expiry_ << EXPIRY | block.timestamp << ATTESTED_AT | reservedSeconds_ << RESERVED);
    }

    function pricePerHour(LeaseWord self) internal pure returns (uint256) {
        return get(self, PRICE, 80);
    }

    function expiry(LeaseWord self) internal pure returns (uint256) {
        return get(self, EXPIRY, 32);
    }

    function attestedAt(LeaseWord self) internal pure returns (uint256) {
        return get(self, ATTESTED_AT, 32);
    }

    function billedFrom(LeaseWord self) internal pure returns (uint256) {
        return get(self, BILLED_FROM, 32);
    }

    function drainedAt(LeaseWord self) internal pure returns (uint256) {
        return get(self, DRAINED_AT, 32);
    }

    function reservedSeconds(LeaseWord self) internal pure returns (uint256) {
        return get(self, RESERVED, 29);
    }

    function slots(LeaseWord self) internal pure returns (uint256) {
        return get(self, SLOTS, 11);
    }

    function strikes(LeaseWord self) internal pure returns (uint256) {
        return get(self, STRIKES, 4);
    }

    function usedFees(LeaseWord self) internal pure returns (bool) {
        return get(self, USED_FEES, 1) != 0;
    }

    function state(LeaseWord self) internal pure returns (INodeAllocator.State) {
        return INodeAllocator.State(get(self, STATE, 3));
    }

    function isIn(LeaseWord self, INodeAllocator.State state_) internal pure returns (bool) {
        return get(self, STATE, 3) == uint256(state_);
    }

    function isOpen(LeaseWord self) internal pure returns (bool) {
        return !isIn(self, INodeAllocator.State.None) && !hasEnded(self);
    }

    /// @notice Open and not expired. A lease that never existed has expiry 0.
    function isLive(LeaseWord self) internal view returns (bool) {
        return !hasEnded(self) && block.timestamp <= expiry(self);
    }

    function hasEnded(LeaseWord self) private pure returns (bool) {
        return get(self, STATE, 3) > uint256(INodeAllocator.State.Draining);
    }

    function get(LeaseWord self, uint256 offset, uint256 bits) private pure returns (uint256) {
        return LeaseWord.unwrap(self) >> offset & ~(type(uint256).max << bits);
    }

    function set(LeaseWord self, uint256 offset, uint256 bits, uint256 value) private pure returns (LeaseWord) {
        return LeaseWord.wrap(LeaseWord.unwrap(self) & ~(~(type(uint256).max << bits) << offset) | value << offset);
    }
}
