! Burgers' equation on a ring, split over the ranks. While a fine run goes on, an MLP learns the flux that a
! grid 16 times as coarse misses. Then coarse runs with and without it are compared with a new fine run.
! Build with: mpifort closure.f90 $(pkg-config --cflags --libs sherd-fortran)
! With a file name as its argument, it writes the three solutions of one flow there.
program closure
    use, intrinsic :: iso_fortran_env, only: dp => real64
    use mpi_f08
    use sherd
    implicit none
    integer, parameter :: cells = 32, ratio = 16, flows = 32, lifetime = 2048
    real(dp), parameter :: viscosity = 0.004_dp, dt = 2e-4_dp, pi = acos(-1.0_dp)
    integer :: rank, ranks, provided, first, n, step, flow
    real(dp), allocatable :: fine(:, :), coarse(:, :), plain(:, :), missed(:, :, :), fine_flux(:, :)
    real(dp) :: loss, errors(2)
    type(sherd_config) :: config
    type(sherd_mlp) :: model

    call MPI_Init_thread(MPI_THREAD_FUNNELED, provided)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)
    if (ranks > cells / 2) error stop "each rank needs two coarse cells"
    first = cells * rank / ranks
    n = cells * (rank + 1) / ranks - first
    allocate (fine(-1:n * ratio + 2, flows), fine_flux(0:n * ratio, flows), missed(1, 0:n, flows))
    allocate (coarse(-1:n + 2, flows), plain(-1:n + 2, flows))

    call sherd_config_create(config)
    call sherd_config_read_string(config, "optimizer: {type: 'AdamW', params: {lr: 5e-3}}, &
        &scheduler: {type: 'WarmupCosineLR', params: {warmup_num_steps: 20, total_num_steps: 1537}}")
    call sherd_mlp_create(MPI_COMM_WORLD, config, [4, 32, 32, 1], model)
    call sherd_config_free(config)

    ! Flows are restarted in turn, so that every batch has young and old ones.
    call start_all(0)
    do step = 1, 4 * lifetime
        if (mod(step, lifetime / flows) == 0) call start(1 + mod(step / (lifetime / flows), flows), step)
        fine_flux = flux(fine)
        if (step >= lifetime .and. mod(step, 4) == 0) then
            call coarsen(coarse)
            missed(1, :, :) = fine_flux(::ratio, :) - flux(coarse)
            if (step == lifetime) call sherd_mlp_fit_scales(model, stencils(coarse), missed)
            call sherd_mlp_train(model, stencils(coarse), missed, loss)
        end if
        call advance(fine, fine_flux)
    end do

    call sherd_mlp_snapshot(model)
    call start_all(10 * lifetime)
    call coarsen(coarse)
    plain = coarse
    do step = 1, lifetime
        call sherd_mlp_predict_alone(model, stencils(coarse), missed)
        call advance(coarse, flux(coarse) + missed(1, :, :))
        call advance(plain, flux(plain))
        call advance(fine, flux(fine))
    end do
    call sherd_mlp_free(model)

    errors = [distance(plain), distance(coarse)]
    if (rank == 0) print "(a, f6.4, a, f6.4, a)", "distance from the fine run: ", errors(1), " without the closure, ", &
        errors(2), " with it"
    if (command_argument_count() > 0) call write_first_flow()
    call MPI_Finalize()
    if (.not. errors(2) < errors(1) / 3) error stop "the closure has not helped"
contains
    ! Three waves, whose sizes and phases follow from the seed.
    subroutine start(flow, seed)
        integer, intent(in) :: flow, seed
        integer :: i, wave
        real(dp) :: x(-1:n * ratio + 2)
        x = [((first * ratio + i - 0.5_dp) / (cells * ratio), i=-1, n * ratio + 2)]
        fine(:, flow) = 0
        do wave = 1, 3
            fine(:, flow) = fine(:, flow) + sin(seed * (1.7_dp + wave)) / wave * sin(2 * pi * wave * x + seed * wave**2)
        end do
    end subroutine

    subroutine start_all(seed)
        integer, intent(in) :: seed
        do flow = 1, flows
            call start(flow, seed + flow)
        end do
    end subroutine

    subroutine exchange_halos(u)
        real(dp), intent(inout) :: u(-1:, :)
        real(dp) :: sent(2, flows), received(2, flows)
        integer :: last, side
        last = ubound(u, 1) - 2
        do side = -1, 1, 2
            sent = merge(u(1:2, :), u(last - 1:last, :), side < 0)
            call MPI_Sendrecv(sent, size(sent), MPI_REAL8, modulo(rank + side, ranks), 0, received, size(sent), &
                              MPI_REAL8, modulo(rank - side, ranks), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
            if (side < 0) u(last + 1:, :) = received
            if (side > 0) u(:0, :) = received
        end do
    end subroutine

    ! Through each face of either grid.
    function flux(u)
        real(dp), intent(in) :: u(-1:, :)
        real(dp) :: flux(0:size(u, 1) - 4, flows)
        associate (left => u(0:size(u, 1) - 4, :), right => u(1:size(u, 1) - 3, :))
            flux = (left**2 + left * right + right**2) * (1 / 6.0_dp) - viscosity * cells_per_length(u) * (right - left)
        end associate
    end function

    real(dp) function cells_per_length(u)
        real(dp), intent(in) :: u(:, :)
        cells_per_length = cells * ((size(u, 1) - 4) / n)
    end function

    subroutine advance(u, fluxes)
        real(dp), intent(inout) :: u(-1:, :)
        real(dp), intent(in) :: fluxes(0:, :)
        integer :: last
        last = ubound(fluxes, 1)
        u(1:last, :) = u(1:last, :) - dt * cells_per_length(u) * (fluxes(1:, :) - fluxes(:last - 1, :))
        call exchange_halos(u)
    end subroutine

    subroutine coarsen(u)
        real(dp), intent(out) :: u(-1:, :)
        u(1:n, :) = sum(reshape(fine(1:n * ratio, :), [ratio, n, flows]), dim=1) / ratio
        call exchange_halos(u)
    end subroutine

    ! The four cells around each face: features first, and then the samples in any shape.
    function stencils(u)
        real(dp), intent(in) :: u(-1:, :)
        real(dp) :: stencils(4, 0:n, flows)
        integer :: i
        do i = 0, n
            stencils(:, i, :) = u(i - 1:i + 2, :)
        end do
    end function

    real(dp) function distance(u)
        real(dp), intent(in) :: u(-1:, :)
        real(dp) :: truth(-1:n + 2, flows)
        call coarsen(truth)
        call MPI_Allreduce(sum((u(1:n, :) - truth(1:n, :))**2), distance, 1, MPI_REAL8, MPI_SUM, MPI_COMM_WORLD)
        distance = sqrt(distance / (cells * flows))
    end function

    subroutine write_first_flow()
        character(4096) :: path
        integer :: turn, file, i
        call get_command_argument(1, path)
        do turn = 0, ranks - 1
            if (turn == rank) then
                open (newunit=file, file=path, position=trim(merge("rewind", "append", rank == 0)))
                write (file, "(4f10.5)") ((first * ratio + i - 0.5_dp) / (cells * ratio), fine(i, 1), &
                                          plain((i - 1) / ratio + 1, 1), coarse((i - 1) / ratio + 1, 1), i=1, n * ratio)
                close (file)
            end if
            call MPI_Barrier(MPI_COMM_WORLD)
        end do
    end subroutine
end program
