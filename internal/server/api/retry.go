package api

// Retry says how to start a failed or cancelled job again. By default it goes on from its checkpoints, with the same code.
type Retry struct {
	LatestCode bool `json:"latest_code,omitempty" doc:"Take its code as it is now"`
	Fresh      bool `json:"fresh,omitempty" doc:"Start from step 0. Its checkpoints are kept, and new ones go in another folder"`
}
