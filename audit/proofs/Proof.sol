// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

interface ICheats {
    function assume(bool condition) external pure;
    function warp(uint256 timestamp) external;
}

/// @notice halmos runs each `check_` function on every value of its arguments. Their types and each `assume` are the
/// proof's bounds. Any panic fails a proof, so each also shows that nothing overflows or divides by zero.
abstract contract Proof {
    ICheats internal constant CHEATS = ICheats(address(uint160(uint256(keccak256("hevm cheat code")))));

    function assume(bool condition) internal pure {
        CHEATS.assume(condition);
    }
}
