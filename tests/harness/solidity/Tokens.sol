// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {ERC20} from "@openzeppelin/contracts/token/ERC20/ERC20.sol";
import {Address} from "@openzeppelin/contracts/utils/Address.sol";

/// @notice A 6-decimal token that anyone can mint. It behaves until one of its faults is switched on.
contract TestToken is ERC20("Test dollar", "USDC") {
    enum Reply {
        True,
        Nothing, // As USDT does.
        False // And moves nothing.
    }

    mapping(address account => bool) public blacklisted;
    uint256 public feeBps;
    Reply public reply;
    address private _hookTarget;
    bytes private _hookData;

    error Blacklisted(address account);

    function mint(address to, uint256 amount) external {
        _mint(to, amount);
    }

    function setBlacklisted(address account, bool listed) external {
        blacklisted[account] = listed;
    }

    /// @notice Burns this share of each transfer.
    function setFee(uint256 bps) external {
        feeBps = bps;
    }

    function setReply(Reply reply_) external {
        reply = reply_;
    }

    /// @notice Makes this call in the middle of the next transfer, as an ERC-777 hook could.
    function setHook(address target, bytes calldata data) external {
        (_hookTarget, _hookData) = (target, data);
    }

    function transfer(address to, uint256 value) public override returns (bool) {
        return reply != Reply.False && super.transfer(to, value) && _answer();
    }

    function transferFrom(address from, address to, uint256 value) public override returns (bool) {
        return reply != Reply.False && super.transferFrom(from, to, value) && _answer();
    }

    function decimals() public pure override returns (uint8) {
        return 6;
    }

    function _update(address from, address to, uint256 value) internal override {
        if (blacklisted[from]) revert Blacklisted(from);
        if (blacklisted[to]) revert Blacklisted(to);
        super._update(from, to, value);
        if (from == address(0)) return;
        if (feeBps != 0) super._update(to, address(0), value * feeBps / 10_000);
        address target = _hookTarget;
        if (target == address(0)) return;
        delete _hookTarget;
        Address.functionCall(target, _hookData);
    }

    function _answer() private view returns (bool) {
        if (reply == Reply.Nothing) {
            assembly ("memory-safe") {
                return(0, 0)
            }
        }
        return true;
    }
}
