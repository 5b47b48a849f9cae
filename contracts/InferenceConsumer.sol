// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {IInferenceCallback} from "./interfaces/IInferenceCallback.sol";
import {IRequestQueue} from "./interfaces/IRequestQueue.sol";

/// @title InferenceConsumer
/// @notice Inherit from this to ask a pool's model a question and hear back. Prompt and answer are both public.
/// @dev Fees come from this contract's prepaid balance in the queue, where refunds land too, and then from its own
/// coin or tokens. Expose `_withdrawPrepaid`, or whatever is left in the queue stays there.
abstract contract InferenceConsumer is IInferenceCallback {
    IRequestQueue public immutable queue;

    error OnlyQueue(address caller);

    constructor(IRequestQueue queue_) {
        queue = queue_;
    }

    /// @inheritdoc IInferenceCallback
    function onInferenceEnded(uint256 id, IRequestQueue.Outcome outcome, bytes calldata answer) external {
        if (msg.sender != address(queue)) revert OnlyQueue(msg.sender);
        if (outcome == IRequestQueue.Outcome.Delivered) _onAnswer(id, string(answer));
        else _onFailure(id, outcome);
    }

    /// @notice Sends a plain-text prompt, at the fee that `queue.quoteInline` gives.
    /// @param units The allowance of prompt plus answer tokens.
    /// @param callbackGas The gas that `_onAnswer` or `_onFailure` gets.
    function _ask(string memory prompt, uint256 units, uint256 callbackGas) internal returns (uint256 id) {
        uint256 fee = queue.quoteInline(units, callbackGas);
        uint256 prepaid = queue.balanceOf(address(this));
        uint256 due = fee > prepaid ? fee - prepaid : 0;
        IERC20 token = queue.currency();
        bool native = address(token) == address(0);
        if (!native && due != 0) SafeERC20.forceApprove(token, address(queue), due);
        return queue.submitInline{value: native ? due : 0}(bytes(prompt), units, callbackGas, fee);
    }

    /// @notice Sends this contract's refunds and unused prepayment to `to`.
    function _withdrawPrepaid(address to) internal {
        queue.withdraw(to, queue.balanceOf(address(this)));
    }

    /// @notice The answer, cut to 2,048 bytes. Nothing proves that it came from the right model.
    function _onAnswer(uint256 id, string calldata answer) internal virtual;

    /// @notice The request ended without an answer, and its fee was refunded less the booking share
    /// and the gas of telling you so.
    function _onFailure(uint256 id, IRequestQueue.Outcome reason) internal virtual;
}
