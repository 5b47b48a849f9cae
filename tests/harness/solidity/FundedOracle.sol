// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Oracle} from "contracts/examples/Oracle.sol";
import {IRequestQueue} from "contracts/interfaces/IRequestQueue.sol";

/// @notice The example consumer, able to hold the native coin.
contract FundedOracle is Oracle {
    constructor(IRequestQueue queue_) Oracle(queue_) {}

    receive() external payable {}
}
