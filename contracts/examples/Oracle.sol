// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Ownable} from "@openzeppelin/contracts/access/Ownable.sol";
import {InferenceConsumer} from "../InferenceConsumer.sol";
import {IRequestQueue} from "../interfaces/IRequestQueue.sol";

/// @notice An example consumer: its owner asks questions, and anyone can read the answers.
/// Fund it with `queue.deposit(address(oracle), amount)`.
contract Oracle is InferenceConsumer, Ownable {
    uint256 private constant UNITS = 200;
    /// @dev Storing text costs about 700 gas a byte, so the callback's gas holds this much of an answer.
    uint256 private constant KEPT_BYTES = 1280;
    uint256 private constant CALLBACK_GAS = 1_000_000;

    mapping(uint256 id => string) public answers;

    event Failed(uint256 indexed id, IRequestQueue.Outcome reason);

    constructor(IRequestQueue queue_) InferenceConsumer(queue_) Ownable(msg.sender) {}

    function ask(string calldata question) external onlyOwner returns (uint256 id) {
        return _ask(question, UNITS, CALLBACK_GAS);
    }

    function withdraw(address to) external onlyOwner {
        _withdrawPrepaid(to);
    }

    function _onAnswer(uint256 id, string calldata answer) internal override {
        bytes calldata text = bytes(answer);
        answers[id] = string(text.length > KEPT_BYTES ? text[:KEPT_BYTES] : text);
    }

    function _onFailure(uint256 id, IRequestQueue.Outcome reason) internal override {
        emit Failed(id, reason);
    }
}
