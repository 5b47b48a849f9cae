// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

/// @notice Range checks that name what failed.
library Bounds {
    /// @notice `name` is the setting or argument, as text.
    error OutOfRange(bytes32 name, uint256 value, uint256 min, uint256 max);

    uint256 internal constant BPS = 10_000;

    function check(bytes32 name, uint256 value, uint256 min, uint256 max) internal pure {
        if (value < min || value > max) revert OutOfRange(name, value, min, max);
    }
}
