// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

/// @notice Stands in for OpenZeppelin's `Math` in the proofs. Its branchless code mixes products with XOR, which
/// stalls the solvers. `MathProofs` shows that the two agree.
library Math {
    function min(uint256 a, uint256 b) internal pure returns (uint256) {
        return a < b ? a : b;
    }

    function saturatingSub(uint256 a, uint256 b) internal pure returns (uint256) {
        return a < b ? 0 : a - b;
    }
}
