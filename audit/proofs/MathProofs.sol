// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Math as OpenZeppelinMath} from "../../node_modules/@openzeppelin/contracts/utils/math/Math.sol";
import {Math} from "./PlainMath.sol";

contract MathProofs {
    function check_theStandInAgreesWithOpenZeppelin(uint256 a, uint256 b) external pure {
        assert(Math.min(a, b) == OpenZeppelinMath.min(a, b));
        assert(Math.saturatingSub(a, b) == OpenZeppelinMath.saturatingSub(a, b));
    }
}
