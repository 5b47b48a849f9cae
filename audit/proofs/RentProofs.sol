// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Purse, Rent} from "../../contracts/libraries/Rent.sol";
import {Proof} from "./Proof.sol";

/// @notice The arithmetic behind invariants 1 and 9. Times and purses take every value that the allocator can store.
/// Rates take only the values of `someRate`: the solvers do not finish a 256-bit product of two unknowns.
/// @custom:halmos --solver-command "python audit/integer_solver.py"
contract RentProofs is Proof {
    Purse private _stored;

    function check_rentIsTheSameHoweverItIsSplit(uint8 pick, uint32 from, uint32 middle, uint32 to) external pure {
        uint256 price = someRate(pick);
        assume(from <= middle && middle <= to);
        assert(Rent.between(price, from, middle) + Rent.between(price, middle, to) == Rent.between(price, from, to));
    }

    function check_rentIsThePriceRoundedDown(uint8 pick, uint32 to) external pure {
        uint256 price = someRate(pick);
        uint256 paid = Rent.between(price, 0, to);
        assert(paid < 2 ** 128);
        // The factors are small, and each overflow check would be a division by an unknown.
        unchecked {
            assert(paid * 1 hours <= price * to && price * to < paid * 1 hours + 1 hours);
        }
    }

    /// @dev Over a run of refills the totals cancel, leaving the rate times the whole time.
    function check_refillKeepsToTheRateAndTheCap(Purse memory purse, uint8 pick, uint96 cap, uint32 time)
        external
        pure
    {
        uint256 perDay = someRate(pick);
        assume(purse.refilledAt <= time);
        (uint256 allowance, uint256 since) = (purse.allowance, purse.refilledAt);
        Rent.refill(purse, perDay, cap, time);
        assert(purse.allowance <= cap && purse.refilledAt == time);
        unchecked {
            assert(purse.allowance + perDay * since / 1 days <= allowance + perDay * time / 1 days);
        }
    }

    function check_refillingMoreOftenReleasesNoMore(
        Purse memory once,
        uint8 pick,
        uint96 cap,
        uint32 middle,
        uint32 time
    ) external pure {
        uint256 perDay = someRate(pick);
        assume(once.refilledAt <= middle && middle <= time);
        Purse memory twice = Purse(once.allowance, once.refilledAt, once.deposit, once.fees);
        Rent.refill(once, perDay, cap, time);
        Rent.refill(twice, perDay, cap, middle);
        Rent.refill(twice, perDay, cap, time);
        assert(once.allowance == twice.allowance);
    }

    function check_takingSpendsTheDepositOnlyThroughTheBucket(Purse memory purse, uint256 amount) external pure {
        uint256 spendable = Rent.spendable(purse);
        assume(amount <= spendable);
        (uint256 allowance, uint256 deposit, uint256 fees) = (purse.allowance, purse.deposit, purse.fees);
        bool usedFees = Rent.take(purse, amount);
        assert(uint256(purse.deposit) + purse.fees + amount == deposit + fees);
        assert(deposit - purse.deposit == allowance - purse.allowance);
        assert(Rent.spendable(purse) == spendable - amount);
        assert(usedFees == (purse.fees != fees));
    }

    /// @dev Bound: the pool's money fits in 128 bits. The next refill applies the cap.
    /// @custom:halmos --solver-command "yices-smt2 --smt2-model-format"
    function check_givingBackCreatesNothing(Purse memory purse, uint128 amount, bool toFees) external {
        uint256 money = uint256(purse.deposit) + purse.fees + amount;
        assume(money <= type(uint128).max);
        _stored = purse;
        Rent.giveBack(_stored, amount, toFees);
        assert(uint256(_stored.deposit) + _stored.fees == money && _stored.refilledAt == purse.refilledAt);
        assert(_stored.allowance <= uint256(purse.allowance) + (toFees ? 0 : amount));
    }

    /// @dev The least, one that rounds badly, an odd $100 in a 6-decimal token, and the most that a budget can be.
    function someRate(uint8 pick) private pure returns (uint256) {
        if (pick == 0) return 1;
        if (pick == 1) return 3599;
        if (pick == 2) return 100_000_007;
        return type(uint96).max;
    }
}
