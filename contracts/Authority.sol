// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {AccessManager} from "@openzeppelin/contracts/access/manager/AccessManager.sol";

/// @notice OpenZeppelin's `AccessManager` with one more function. It holds the roles of a whole deployment.
contract Authority is AccessManager {
    constructor(address admin) AccessManager(admin) {}

    /// @notice Guardian: takes a role away at once, unless it is the admin's or the guardian's own.
    /// @dev Whoever may call `revokeRole` may also call `grantRole`, so that function can't be the guardian's.
    function dismiss(uint64 roleId, address account) external onlyAuthorized {
        if (roleId == ADMIN_ROLE || roleId == getTargetFunctionRole(address(this), msg.sig)) {
            revert AccessManagerLockedRole(roleId);
        }
        _revokeRole(roleId, account);
    }
}
