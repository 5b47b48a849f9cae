// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {Address} from "@openzeppelin/contracts/utils/Address.sol";
import {IFunds} from "./interfaces/IFunds.sol";

/// @notice The only code that moves the currency, native or ERC-20, and the ledger of what accounts may withdraw.
abstract contract Funds is IFunds {
    /// @dev Set in a balance's word by a withdrawal. A word that went back to 0 would cost the next payment into it
    /// four times the gas.
    uint256 private constant IN_USE = 1 << 255;

    /// @inheritdoc IFunds
    IERC20 public immutable currency;
    /// @dev Add to these, but read them only through `balanceOf`.
    mapping(address account => uint256) internal _balances;

    constructor(IERC20 currency_) {
        currency = currency_;
    }

    /// @inheritdoc IFunds
    function withdraw(address to, uint256 amount) external {
        uint256 balance = balanceOf(msg.sender);
        if (amount > balance) revert InsufficientFunds(amount, balance);
        _balances[msg.sender] = (balance - amount) | IN_USE;
        emit Withdrawn(msg.sender, to, amount);
        _send(to, amount);
    }

    /// @inheritdoc IFunds
    function balanceOf(address account) public view returns (uint256) {
        return _balances[account] & ~IN_USE;
    }

    /// @dev Takes exactly `amount` from the caller. May call out, so it comes last.
    function _receive(uint256 amount) internal {
        uint256 expectedValue = _isNative() ? amount : 0;
        if (msg.value != expectedValue) revert WrongValue(expectedValue, msg.value);
        if (_isNative() || amount == 0) return;

        uint256 before = currency.balanceOf(address(this));
        SafeERC20.safeTransferFrom(currency, msg.sender, address(this), amount);
        uint256 received = currency.balanceOf(address(this)) - before;
        if (received != amount) revert TokenTakesFee(amount, received);
    }

    /// @dev Takes `amount` from the coin sent and then the caller's balance, which keeps any change; or, with a
    /// token, from the balance and then the wallet. May call out, so it comes last.
    function _charge(uint256 amount) internal {
        if (_isNative()) {
            if (msg.value == amount) return;
            uint256 available = balanceOf(msg.sender) + msg.value;
            if (amount > available) revert InsufficientFunds(amount, available);
            _balances[msg.sender] = available - amount;
        } else {
            uint256 balance = balanceOf(msg.sender);
            uint256 prepaid = amount < balance ? amount : balance;
            _balances[msg.sender] = balance - prepaid;
            _receive(amount - prepaid);
        }
    }

    function _send(address to, uint256 amount) internal {
        if (to == address(0)) revert ZeroAddress();
        if (_isNative()) Address.sendValue(payable(to), amount);
        else SafeERC20.safeTransfer(currency, to, amount);
    }

    function _isNative() internal view returns (bool) {
        return address(currency) == address(0);
    }
}
