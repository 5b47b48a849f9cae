// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {AccessManaged} from "@openzeppelin/contracts/access/manager/AccessManaged.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {Funds} from "../Funds.sol";
import {INodeAllocator} from "../interfaces/INodeAllocator.sol";
import {IRequestQueue} from "../interfaces/IRequestQueue.sol";
import {Bounds} from "../libraries/Bounds.sol";
import {Purse, Rent} from "../libraries/Rent.sol";

/// @notice A pool's unreserved money, and the budget that limits how fast rent may draw on it.
/// @dev A call that spends loads the purse, works on it in memory and stores it. In between it ends no lease and calls
/// only the queue and the registry, and no money moves: fees are taken from the queue before the purse is loaded.
abstract contract Treasury is INodeAllocator, Funds, AccessManaged {
    using Rent for Purse;

    /// @inheritdoc INodeAllocator
    IRequestQueue public immutable queue;

    /// @dev The highest that `maxPricePerHour` has been, and so the most that an open lease costs. It shares a word
    /// with the authority's address.
    uint80 internal _highestPrice;
    Purse internal _purse;
    Budget internal _budget;

    /// @dev The bucket starts full, so that a new pool can rent at once.
    constructor(IRequestQueue queue_, Budget memory budget) {
        queue = queue_;
        _setBudget(budget);
        _purse.allowance = budget.cap;
    }

    receive() external payable {
        if (msg.sender != address(queue)) revert NotQueue();
    }

    /// @inheritdoc INodeAllocator
    function fund(uint128 amount) external payable {
        _purse.deposit += amount;
        emit TreasuryFunded(msg.sender, amount);
        _receive(amount);
    }

    /// @inheritdoc INodeAllocator
    function withdrawTreasury(address to, uint128 amount) external restricted {
        collectFees();
        uint256 available = uint256(_purse.deposit) + _purse.fees;
        if (amount > available) revert InsufficientFunds(amount, available);
        uint128 deposited = uint128(Math.min(amount, _purse.deposit));
        _purse.deposit -= deposited;
        _purse.fees -= amount - deposited;
        emit TreasuryWithdrawn(to, amount);
        _send(to, amount);
    }

    /// @inheritdoc INodeAllocator
    function setBudget(Budget calldata budget) external restricted {
        _setBudget(budget);
    }

    /// @inheritdoc INodeAllocator
    function collectFees() public {
        uint128 amount = uint128(queue.sweepFees());
        if (amount == 0) return;
        _purse.fees += amount;
        emit FeesCollected(amount);
    }

    /// @inheritdoc INodeAllocator
    function treasury() public view returns (Purse memory purse, Budget memory budget) {
        purse = _loadPurse();
        purse.fees += uint128(queue.unsweptFees());
        budget = _budget;
    }

    /// @dev Loads the purse for a call that spends at most `most`. Fees stay in the queue unless it could need them.
    function _loadPurseFor(uint256 most) internal returns (Purse memory purse) {
        purse = _loadPurse();
        if (purse.spendable() >= most) return purse;
        collectFees();
        return _loadPurse();
    }

    function _loadPurse() internal view returns (Purse memory purse) {
        purse = _purse;
        purse.refill(_budget.perDay, _budget.cap, uint32(block.timestamp));
    }

    function _setBudget(Budget memory budget) private {
        Bounds.check("cap", budget.cap, budget.perDay == 0 ? 0 : 1, type(uint96).max);
        // Time that has passed is paid for at the old rate.
        _purse = _loadPurse();
        _budget = budget;
        emit BudgetSet(budget);
    }
}
