// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";

/// @notice Money that a contract owes to accounts. Nothing is pushed: each account withdraws for itself, so a
/// recipient that reverts or is blacklisted blocks no one else. No pause and no role can stop a withdrawal.
/// @dev Assumes that the currency does not rebase, and that its supply is under 2 ** 255. A token that takes a fee on
/// transfer is refused at each payment.
interface IFunds {
    event Withdrawn(address indexed account, address indexed to, uint256 amount);

    error InsufficientFunds(uint256 needed, uint256 available);
    /// @notice The native coin sent does not match; in a token deployment `expected` is 0.
    error WrongValue(uint256 expected, uint256 sent);
    error TokenTakesFee(uint256 expected, uint256 received);
    error ZeroAddress();

    /// @notice Sends `amount` of the caller's balance to `to`.
    function withdraw(address to, uint256 amount) external;

    /// @notice What `account` can withdraw now.
    function balanceOf(address account) external view returns (uint256);

    /// @notice The token in which everything is paid, or address 0 for the native coin.
    function currency() external view returns (IERC20);
}
