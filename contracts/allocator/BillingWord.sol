// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

/// @notice The part of `INodeAllocator.Lease` that only opening, activating and paying need. It takes half a word, so
/// that only every other lease pays for a fresh one.
/// @dev | 32 bits offer | 32 openedAt | 17 minSeconds | 15 paidStartSeconds | 32 paidSeconds |
type BillingWord is uint128;

using BillingWords for BillingWord global;

/// @dev Callers keep each value within its field: a minimum term ends at a day, and start-up time at 4 hours.
library BillingWords {
    uint128 private constant START_MASK = 2 ** 15 - 1;
    uint128 private constant MIN_MASK = 2 ** 17 - 1;

    /// @notice For a lease that opens now.
    function opening(uint32 offer_, uint24 minSeconds_, uint16 paidStartSeconds_) internal view returns (BillingWord) {
        return BillingWord.wrap(
            uint128(offer_) << 96 | uint128(uint32(block.timestamp)) << 64 | uint128(minSeconds_) << 47
                | uint128(paidStartSeconds_) << 32
        );
    }

    function withPaidStartSeconds(BillingWord self, uint16 duration) internal pure returns (BillingWord) {
        return BillingWord.wrap(BillingWord.unwrap(self) & ~(START_MASK << 32) | uint128(duration) << 32);
    }

    function withPaidSeconds(BillingWord self, uint32 duration) internal pure returns (BillingWord) {
        return BillingWord.wrap(BillingWord.unwrap(self) & ~uint128(type(uint32).max) | duration);
    }

    function offer(BillingWord self) internal pure returns (uint32) {
        return uint32(BillingWord.unwrap(self) >> 96);
    }

    function openedAt(BillingWord self) internal pure returns (uint32) {
        return uint32(BillingWord.unwrap(self) >> 64);
    }

    function minSeconds(BillingWord self) internal pure returns (uint32) {
        return uint32(BillingWord.unwrap(self) >> 47 & MIN_MASK);
    }

    function paidStartSeconds(BillingWord self) internal pure returns (uint32) {
        return uint32(BillingWord.unwrap(self) >> 32 & START_MASK);
    }

    /// @notice While the lease is open. Ending it pays exactly what then stays reserved.
    function paidSeconds(BillingWord self) internal pure returns (uint32) {
        return uint32(BillingWord.unwrap(self));
    }
}
