// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {IFunds} from "./IFunds.sol";

/// @title Staked providers and their offers, kept in order of merit for each pool.
/// @notice An offer's rank is its price per slot, times 1 + its latency in seconds. Lower is better, then older.
///
/// Safety: stake leaves only to its provider, after the unbonding delay, or by bounded slashing. Changing or
/// withdrawing an offer never touches an open lease. Assumes that each added pool is a `NodeAllocator`.
interface IProviderRegistry is IFunds {
    /// @notice How a lease ended, as far as its offer's standing goes.
    enum Ending {
        Cancelled, // Before it ran: no effect.
        Served, // Clears the offer's record of failures.
        Failed // Starts a cool-down, twice as long as the last, unless one is running.
    }

    struct Settings {
        uint96 stakePerNode; // Needed for each open lease, or for each offer if those are more.
        uint24 unbondingSeconds;
        uint24 coolDownSeconds; // After a first failure.
        uint24 maxCoolDownSeconds;
        uint16 maxOffers; // Per pool. Bounds the gas of every search.
        uint16 slashBps; // The most that one slashing takes. A provider can be slashed once a day.
        bool openListing; // Whether providers may list without approval. They see the prompts that they serve.
        address slashRecipient;
    }

    struct Provider {
        uint96 stake;
        uint32 leases;
        uint32 offers;
        uint32 slashedAt;
        bool approved;
        bool banned; // Approval was taken away, which also bars a provider from open listing.
        uint96 unbonding;
        uint32 unbondedAt;
        address keeper;
    }

    /// @notice What a provider says of its nodes.
    struct Listing {
        uint80 pricePerHour;
        uint16 slots; // Requests that one node serves at once.
        uint16 capacity; // Nodes.
        uint16 latencyMs;
        uint24 minSeconds; // A lease that ran is paid for at least this long.
        string platform; // Each text is at most 256 bytes.
        string gpu;
        string region;
        string url; // The keeper's.
    }

    struct Offer {
        uint80 pricePerHour;
        uint16 slots;
        uint16 capacity; // 0 once withdrawn.
        uint16 leases;
        uint16 latencyMs;
        uint16 measuredLatencyMs; // A monitor's correction, which overrides `latencyMs` unless it is 0.
        uint24 minSeconds;
        uint8 failures; // In a row.
        uint32 coolsUntil;
        uint32 nextBest; // While it has room for a node: the next such offer of its pool, or 0.
        address provider;
        uint32 poolNumber; // Stands for `pool` in a word that leasing reads anyway.
        address pool;
        string platform;
        string gpu;
        string region;
        string url;
    }

    /// @notice What a pool will accept.
    struct Filter {
        uint256 maxPricePerHour;
        uint256 minSlots;
        uint256 maxMinSeconds;
        uint32 behind; // The search starts behind this offer of the ranking, or at its front if this is 0.
    }

    /// @notice The terms of one lease from an offer.
    struct Deal {
        uint32 offer; // 0 if there is none.
        uint80 pricePerHour;
        uint16 slots;
        uint24 minSeconds;
        uint32 behind; // The offer before it in the ranking, or 0. A second search can go on from there.
    }

    event Staked(address indexed provider, uint256 amount);
    event UnbondingStarted(address indexed provider, uint256 amount, uint256 unbondedAt);
    event Unbonded(address indexed provider, uint256 amount);
    event Slashed(address indexed provider, uint256 amount, string reason);
    event KeeperSet(address indexed provider, address indexed keeper);
    event ApprovalSet(address indexed provider, bool approved);
    /// @notice An offer was listed or changed.
    event OfferSet(uint256 indexed offer, address indexed provider, address indexed pool, Listing listing);
    event OfferWithdrawn(uint256 indexed offer);
    event OfferCooling(uint256 indexed offer, uint256 until);
    event LatencyCorrected(uint256 indexed offer, uint256 latencyMs);
    event PoolAdded(address indexed pool);
    event SettingsSet(Settings settings);

    error NotApproved(address provider);
    error StakeTooLow(uint256 needed, uint256 stake);
    error StillUnbonding(uint256 until);
    error UnknownPool(address pool);
    error TooManyOffers(uint256 limit);
    /// @notice The offer does not exist, was withdrawn, or is someone else's.
    error NotYourOffer(uint256 offer);
    error SlashedRecently(uint256 nextAt);

    // Providers

    /// @notice Adds to the caller's stake.
    function stake(uint96 amount) external payable;

    /// @notice Starts to free stake that no lease or offer needs. Restarts the delay for any already unbonding.
    function startUnbonding(uint96 amount) external;

    /// @notice Moves stake whose delay has passed to the caller's balance, for `withdraw`.
    function finishUnbonding() external;

    /// @notice Names a key that may claim, deliver and decline for the caller. It can move no money.
    /// The old key stops working at once in every pool, so gas grows with the number of pools.
    function setKeeper(address keeper) external;

    /// @notice Offers nodes to `pool`, a `NodeAllocator`. The offer starts with the worst record of failures and the
    /// latest cool-down that the caller has in that pool, so listing again sheds neither.
    function listOffer(address pool, Listing calldata listing) external returns (uint32 offer);

    /// @notice Changes an offer for later leases.
    function updateOffer(uint32 offer, Listing calldata listing) external;

    /// @notice Ends an offer for good. Its open leases run on.
    function withdrawOffer(uint32 offer) external;

    // Pools

    /// @notice The offer's pool: counts a new lease against an offer that `bestOffer` has just returned.
    /// @param behind The deal's, which spares a second search.
    function takeNode(uint32 offer, uint32 behind) external;

    /// @notice The offer's pool: frees what `takeNode` counted.
    /// @return provider Who made the offer.
    /// @return passed The better offers that were passed to put it back into the ranking, on which the gas depends.
    function returnNode(uint32 offer, Ending ending) external returns (address provider, uint256 passed);

    // Roles

    /// @notice Curator: lets a provider list, or stops its offers from being taken.
    function setApproval(address provider, bool approved) external;

    /// @notice Curator: withdraws someone's offer, so that offers which are never taken can't fill a pool's list.
    function removeOffer(uint32 offer) external;

    /// @notice Monitor: ranks an offer by this latency instead of its own; 0 undoes that.
    function correctLatency(uint32 offer, uint16 latencyMs) external;

    /// @notice Monitor: takes up to `slashBps` of a provider's stake, unbonding stake included.
    function slash(address provider, uint96 amount, string calldata reason) external;

    /// @notice Admin: lets providers list offers for a `NodeAllocator`, and payment channels pay into it.
    /// A registry takes up to 256 pools.
    function addPool(address pool) external;

    /// @notice Admin: changes the settings. Stake that is unbonding keeps its date.
    function setSettings(Settings calldata settings) external;

    // Views

    /// @notice The best offer that passes `filter`, has room and stake for a node, and is not cooling down.
    function bestOffer(address pool, Filter calldata filter) external view returns (Deal memory);

    /// @notice The pool's offers that have room for a node, best first.
    function rankedOffers(address pool) external view returns (uint32[] memory);

    /// @notice An offer, withdrawn or not.
    function getOffer(uint32 offer) external view returns (Offer memory);

    /// @notice Who made an offer.
    function providerOf(uint32 offer) external view returns (address);

    /// @notice A provider's stake and standing.
    function getProvider(address provider) external view returns (Provider memory);

    /// @notice Whether `caller` is the provider or its keeper.
    function actsFor(address caller, address provider) external view returns (bool);

    /// @notice Whether the admin has added `pool`.
    function isPool(address pool) external view returns (bool);

    /// @notice The current settings.
    function getSettings() external view returns (Settings memory);
}
