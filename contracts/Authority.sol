// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {AccessManager} from "@openzeppelin/contracts/access/manager/AccessManager.sol";

/// @notice OpenZeppelin's `AccessManager`, unchanged. It holds the roles of a whole deployment.
contract Authority is AccessManager {
    constructor(address admin) AccessManager(admin) {}
}
