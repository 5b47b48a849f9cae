// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

/// @notice The money from which a pool pays rent. Rent that a lease has reserved is no longer in here.
struct Purse {
    uint96 allowance; // The bucket: how much of `deposit` may be spent now.
    uint32 refilledAt;
    uint128 deposit; // The operator's money.
    uint128 fees; // Earned from requests, and spent without regard to the budget.
}

/// @notice The arithmetic of rent and of the budget that limits it.
library Rent {
    /// @notice The rent for a lease's seconds `from` to `to`.
    /// @dev A difference of totals, so rounding never adds up, however the seconds are split.
    function between(uint256 pricePerHour, uint256 from, uint256 to) internal pure returns (uint256) {
        return upTo(pricePerHour, to) - upTo(pricePerHour, from);
    }

    /// @notice The rent for a lease's first `duration` seconds, rounded down.
    function upTo(uint256 pricePerHour, uint256 duration) internal pure returns (uint256) {
        // Prices are under 2 ** 80 and durations under 2 ** 32.
        unchecked {
            return pricePerHour * duration / 1 hours;
        }
    }

    /// @notice Lets the budget flow into the bucket up to `time`.
    function refill(Purse memory purse, uint256 perDay, uint256 cap, uint32 time) internal pure {
        uint256 released = perDay * time / 1 days - perDay * purse.refilledAt / 1 days;
        purse.allowance = uint96(Math.min(purse.allowance + released, cap));
        purse.refilledAt = time;
    }

    /// @notice What the budget lets rent take now.
    function budgeted(Purse memory purse) internal pure returns (uint256) {
        return Math.min(purse.allowance, purse.deposit);
    }

    function spendable(Purse memory purse) internal pure returns (uint256) {
        return budgeted(purse) + purse.fees;
    }

    /// @notice Takes `amount`, which must be spendable. The bucket goes first, since a full one overflows.
    /// @return usedFees Whether the bucket was not enough.
    function take(Purse memory purse, uint256 amount) internal pure returns (bool usedFees) {
        uint96 fromBudget = uint96(Math.min(amount, budgeted(purse)));
        purse.allowance -= fromBudget;
        purse.deposit -= fromBudget;
        usedFees = amount > fromBudget;
        if (usedFees) purse.fees -= uint128(amount - fromBudget);
    }

    /// @notice Returns rent that was reserved and not earned.
    /// @dev The bucket may be left over its cap, which `refill` restores before anything is taken.
    function giveBack(Purse storage purse, uint128 amount, bool toFees) internal {
        if (toFees) {
            purse.fees += amount;
        } else {
            (uint256 allowance, uint128 deposit) = (purse.allowance, purse.deposit);
            (purse.allowance, purse.deposit) =
            (uint96(Math.min(allowance + amount, type(uint96).max)), deposit + amount);
        }
    }
}
