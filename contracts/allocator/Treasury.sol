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
/// only the queue and the registry, and no money moves. Moving fees from the queue costs gas, so a call counts them
/// only if it runs short, and fetches them last.
abstract contract Treasury is INodeAllocator, Funds, AccessManaged {
    using Rent for Purse;

    /// @dev The purse while a call spends from it.
    struct Spending {
        Purse purse;
        uint256 unfetched; // The part of its fees that is still in the queue.
    }

    /// @inheritdoc INodeAllocator
    IRequestQueue public immutable queue;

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
        uint256 amount = queue.unsweptFees();
        _purse.fees += uint128(amount);
        _fetchFees(amount);
    }

    /// @inheritdoc INodeAllocator
    function treasury() public view returns (Purse memory purse, Budget memory budget) {
        purse = _loadPurse();
        purse.fees += uint128(queue.unsweptFees());
        budget = _budget;
    }

    /// @dev Moves all the fees that wait in the queue, which the stored purse must count already. May call the token,
    /// so it comes last.
    function _fetchFees(uint256 amount) internal {
        if (amount == 0) return;
        emit FeesCollected(amount);
        queue.sweepFees();
    }

    /// @dev Adds the fees that wait in the queue, unless they have been added.
    function _countQueuedFees(Spending memory spending) internal view returns (uint256 added) {
        added = queue.unsweptFees() - spending.unfetched;
        spending.unfetched += added;
        spending.purse.fees += uint128(added);
    }

    function _affords(Spending memory spending, uint256 amount) internal view returns (bool) {
        uint256 spendable = spending.purse.spendable();
        return amount <= spendable || amount <= spendable + _countQueuedFees(spending);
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
