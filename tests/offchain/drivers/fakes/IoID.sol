// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

/// @notice Stands in for ioID's token. As there, a removed device keeps its project and its token.
contract IoID {
    mapping(uint256 token => address) public ownerOf;
    mapping(address device => uint256) public deviceProject;
    uint256 private _lastToken;

    function mint(address device, uint256 project, address owner) external returns (uint256 token) {
        token = ++_lastToken;
        ownerOf[token] = owner;
        deviceProject[device] = project;
    }
}

/// @notice Stands in for the views of ioID's registry. Anyone may register and remove devices.
contract IoIDRegistry {
    IoID public ioID = new IoID();
    mapping(address device => uint256) private _tokens;

    function register(address device, uint256 project, address owner) external {
        _tokens[device] = ioID.mint(device, project, owner);
    }

    function remove(address device) external {
        delete _tokens[device];
    }

    function exists(address device) public view returns (bool) {
        return _tokens[device] != 0;
    }

    function deviceTokenId(address device) external view returns (uint256) {
        require(exists(device), "unknown device");
        return _tokens[device];
    }
}
