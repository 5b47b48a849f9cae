// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Math as OpenZeppelinMath} from "../../node_modules/@openzeppelin/contracts/utils/math/Math.sol";

/// @notice Stands in for OpenZeppelin's `Math` in the proofs. Its branchless code mixes products with XOR, which
/// stalls the solvers. `MathProofs` shows that the two agree.
library Math {
    function min(uint256 a, uint256 b) internal pure returns (uint256) {
        return a < b ? a : b;
    }

    function saturatingSub(uint256 a, uint256 b) internal pure returns (uint256) {
        return a < b ? 0 : a - b;
    }

    // No proof reaches these two, but imported code needs them.

    function max(uint256 a, uint256 b) internal pure returns (uint256) {
        return OpenZeppelinMath.max(a, b);
    }

    function ceilDiv(uint256 a, uint256 b) internal pure returns (uint256) {
        return OpenZeppelinMath.ceilDiv(a, b);
    }
}
