// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {IRequestQueue} from "./IRequestQueue.sol";

/// @notice What a contract implements to hear how its inline request ended. `InferenceConsumer` does it for you.
interface IInferenceCallback {
    /// @notice Called once by the queue, with the gas that the request prepaid. If it fails, the request ends anyway.
    /// @param answer Empty unless `outcome` is `Delivered`. It comes from a provider: treat it as untrusted.
    function onInferenceEnded(uint256 id, IRequestQueue.Outcome outcome, bytes calldata answer) external;
}
