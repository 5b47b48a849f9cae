// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Address} from "@openzeppelin/contracts/utils/Address.sol";

/// @notice A contract account. `act` makes any call in its name, and `behave` sets how it takes a callback or a
/// payment in the native coin.
contract Puppet {
    enum Mode {
        Accept,
        Revert,
        BurnGas,
        ReturnBomb, // Reverts with as much data as its gas buys.
        Reenter // Makes the call given to `behave`, once.
    }

    Mode public mode;
    address private _target;
    bytes private _data;

    event Called(uint256 gas, bytes data);
    event Reentered(bool success, bytes returned);

    error Refusing();

    receive() external payable {
        _react();
    }

    fallback() external {
        _react();
    }

    function behave(Mode mode_, address target, bytes calldata data) external {
        (mode, _target, _data) = (mode_, target, data);
    }

    function act(address target, bytes calldata data) external payable returns (bytes memory) {
        return Address.functionCallWithValue(target, data, msg.value);
    }

    function _react() private {
        emit Called(gasleft(), msg.data);
        if (mode == Mode.Revert) revert Refusing();
        while (mode == Mode.BurnGas) {}
        if (mode == Mode.ReturnBomb) {
            uint256 words = 1;
            while (words * words / 512 + 3 * words < gasleft() / 5) words *= 2;
            assembly ("memory-safe") {
                revert(mload(0x40), mul(words, 32))
            }
        }
        if (mode == Mode.Reenter) {
            mode = Mode.Accept;
            (bool success, bytes memory returned) = _target.call(_data);
            emit Reentered(success, returned);
        }
    }
}
