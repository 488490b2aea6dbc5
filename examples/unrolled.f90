! Burgers' equation on a coarse ring that is split over the ranks, with a U-Net that adds to each cell's flux.
! The U-Net learns from the error that the solver has made after several steps, by the solver's adjoint.
! Build with: mpifort unrolled.f90 $(pkg-config --cflags --libs sherd-fortran)
! Run with:   mpirun -np 2 ./a.out NETWORK [UPDATES [FILE FOR THE ERRORS]]
program unrolled
    use, intrinsic :: iso_fortran_env, only: dp => real64, int64
    use mpi_f08
    use sherd
    implicit none
    integer, parameter :: cells = 32, flows = 16, lifetime = 120, window = 10
    real(dp), parameter :: viscosity = 0.005_dp, dt = 4e-3_dp, pi = acos(-1.0_dp)
    integer :: rank, ranks, provided, first, n, halo, alignment, updates, update
    real(dp), allocatable :: truth(:, :, :)
    real(dp) :: loss
    character(4096) :: text
    type(sherd_config) :: config
    type(sherd_engine) :: engine
    type(sherd_net) :: net

    call MPI_Init_thread(MPI_THREAD_FUNNELED, provided)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)
    if (command_argument_count() == 0) error stop "name the network's folder, or unet.json"
    updates = 400
    call get_command_argument(2, text)
    if (text /= "") read (text, *) updates

    call sherd_config_create(config)
    call sherd_config_read_string(config, "sherd: {fp64: true}, optimizer: {type: 'Adam', params: {lr: 2e-2}}, &
        &scheduler: {type: 'WarmupCosineLR', params: {warmup_num_steps: 20}}")
    write (text, "(i0)") max(updates, 21)
    call sherd_config_set(config, "scheduler.params.total_num_steps", text)
    call sherd_create(MPI_COMM_WORLD, config, engine)
    call sherd_config_free(config)
    call get_command_argument(1, text)
    call sherd_net_create(engine, text, net)

    ! The network says where blocks may begin, and how much of their neighbours they need.
    halo = max(statistic("halo"), 1)
    alignment = statistic("alignment")
    first = cells / alignment * rank / ranks * alignment
    n = cells / alignment * (rank + 1) / ranks * alignment - first
    if (statistic("halo") < 0 .or. n < halo) error stop "a rank has fewer cells than the network's halo"
    call sherd_net_commit(net, [n + 2 * halo, 1, flows])
    call sherd_net_set_scales(net, SHERD_OUTPUTS, [0.0_dp], [0.1_dp])

    allocate (truth(n, flows, 0:lifetime))
    call run_fine(0)
    call check_gradient()
    do update = 1, updates
        if (mod(update, 20) == 0) call run_fine(update * flows)
        loss = misfit(update, differentiate=.true.)
        call sherd_net_step(net)
        if (rank == 0 .and. mod(update, 100) == 0) print "(a, i0, a, es9.2)", "update ", update, ": loss", loss
    end do
    if (updates > 0) call compare_runs()

    call sherd_net_free(net)
    call sherd_free(engine)
    call MPI_Finalize()
contains
    integer function statistic(name)
        character(*), intent(in) :: name
        real(dp) :: value
        call sherd_net_stat(net, name, value)
        statistic = nint(value)
    end function

    real(dp) function total(own)
        real(dp), intent(in) :: own
        call MPI_Allreduce(own, total, 1, MPI_REAL8, MPI_SUM, MPI_COMM_WORLD)
    end function

    ! ---- Halos, and their adjoint ----

    ! Sends to the neighbour on one side, and returns what the one on the other side has sent.
    function shifted(sent, side) result(received)
        real(dp), intent(in) :: sent(halo, flows)
        integer, intent(in) :: side
        real(dp) :: received(halo, flows)
        call MPI_Sendrecv(sent, size(sent), MPI_REAL8, modulo(rank + side, ranks), 0, received, size(sent), MPI_REAL8, &
                          modulo(rank - side, ranks), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    end function

    ! The network's layout: cells, one channel, and samples.
    function extended(u) result(w)
        real(dp), intent(in) :: u(n, flows)
        real(dp) :: w(1 - halo:n + halo, 1, flows)
        w(1:n, 1, :) = u
        w(:0, 1, :) = shifted(u(n - halo + 1:, :), 1)
        w(n + 1:, 1, :) = shifted(u(:halo, :), -1)
    end function

    ! What has gathered in a halo goes back to the cells that it was a copy of.
    function folded(w) result(u)
        real(dp), intent(in) :: w(1 - halo:n + halo, 1, flows)
        real(dp) :: u(n, flows)
        u = w(1:n, 1, :)
        u(n - halo + 1:, :) = u(n - halo + 1:, :) + shifted(w(:0, 1, :), -1)
        u(:halo, :) = u(:halo, :) + shifted(w(n + 1:, 1, :), 1)
    end function

    ! ---- The solver, and its adjoint ----

    elemental real(dp) function flux(left, right, resolution)
        real(dp), intent(in) :: left, right
        integer, intent(in) :: resolution
        flux = (left**2 + left * right + right**2) / 6 - viscosity * resolution * (right - left)
    end function

    function advanced(u, is_closed)
        real(dp), intent(in) :: u(n, flows)
        logical, intent(in) :: is_closed
        real(dp) :: advanced(n, flows)
        real(dp), dimension(1 - halo:n + halo, 1, flows) :: w, f
        w = extended(u)
        f = 0
        if (is_closed) call sherd_net_predict(net, w, f)
        f = extended(f(1:n, 1, :) + flux(w(1:n, 1, :), w(2:n + 1, 1, :), cells)) ! through each cell's right face
        advanced = u - dt * cells * (f(1:n, 1, :) - f(0:n - 1, 1, :))
    end function

    ! Turns the loss's gradient with respect to advanced(u) into that with respect to u.
    subroutine step_back(u, d_u)
        real(dp), intent(in) :: u(n, flows)
        real(dp), intent(inout) :: d_u(n, flows)
        real(dp), dimension(1 - halo:n + halo, 1, flows) :: w, d_w, d_f
        real(dp) :: d_own(n, flows)
        d_f = 0
        d_f(1:n, 1, :) = -dt * cells * d_u
        d_f(0:n - 1, 1, :) = d_f(0:n - 1, 1, :) + dt * cells * d_u
        d_own = folded(d_f)
        d_f = 0 ! the network's outputs in the halo were not used
        d_f(1:n, 1, :) = d_own
        w = extended(u)
        call sherd_net_backward(net, w, d_f, d_w)
        associate (left => w(1:n, 1, :), right => w(2:n + 1, 1, :))
            d_w(1:n, 1, :) = d_w(1:n, 1, :) + d_own * ((2 * left + right) / 6 + viscosity * cells)
            d_w(2:n + 1, 1, :) = d_w(2:n + 1, 1, :) + d_own * ((left + 2 * right) / 6 - viscosity * cells)
        end associate
        d_u = d_u + folded(d_w)
    end subroutine

    ! The mean squared error over a window of steps. Each flow starts from the truth, at a time of its own.
    real(dp) function misfit(seed, differentiate)
        integer, intent(in) :: seed
        logical, intent(in) :: differentiate
        real(dp) :: u(n, flows, 0:window), wanted(n, flows, 0:window), d_u(n, flows)
        integer :: flow, step
        do flow = 1, flows
            step = mod(37 * seed + 7 * flow, lifetime - window + 1)
            wanted(:, flow, :) = truth(:, flow, step:step + window)
        end do
        u(:, :, 0) = wanted(:, :, 0)
        do step = 1, window
            u(:, :, step) = advanced(u(:, :, step - 1), .true.)
        end do
        misfit = total(sum((u - wanted)**2)) / (cells * flows * window)
        if (.not. differentiate) return
        d_u = 0
        do step = window, 1, -1
            d_u = d_u + 2 * (u(:, :, step) - wanted(:, :, step)) / (cells * flows * window)
            call step_back(u(:, :, step - 1), d_u)
        end do
    end function

    ! ---- The truth: a run on 8 times as many cells, which each rank makes for itself ----

    subroutine run_fine(seed)
        integer, intent(in) :: seed
        integer, parameter :: ratio = 8, substeps = 10, m = cells * ratio
        real(dp) :: u(m + 1), f(0:m), x(m + 1)
        integer :: flow, wave, step, i
        x = [((i - 0.5_dp) / m, i=1, m + 1)]
        do flow = 1, flows
            u = 0
            do wave = 1, 3
                u = u + sin((seed + flow) * (1.7_dp + wave)) / wave * sin(2 * pi * wave * x + (seed + flow) * wave**2)
            end do
            do step = 0, lifetime
                truth(:, flow, step) = sum(reshape(u(first * ratio + 1:(first + n) * ratio), [ratio, n]), dim=1) / ratio
                do i = 1, substeps
                    u(m + 1) = u(1)
                    f(1:) = flux(u(:m), u(2:), m)
                    f(0) = f(m)
                    u(:m) = u(:m) - dt / substeps * m * (f(1:) - f(:m - 1))
                end do
            end do
        end do
    end subroutine

    ! ---- Checks ----

    ! Adds a multiple of a fixed direction to the weights, and returns the gradient's component along it.
    real(dp) function move(distance) result(slope)
        real(dp), intent(in) :: distance
        real(dp), allocatable :: direction(:), values(:)
        integer(int64) :: start, count
        integer :: tensors, tensor, i
        slope = 0
        call sherd_tensor_count(engine, tensors)
        do tensor = 0, tensors - 1
            call sherd_local_range(engine, tensor, start, count)
            direction = [(sin(real(i * i + tensor, dp)), i=1, int(count))]
            values = direction
            call sherd_read(engine, tensor, "gradient", start, count, SHERD_F64, values)
            slope = slope + dot_product(values, direction)
            call sherd_read(engine, tensor, "weights", start, count, SHERD_F64, values)
            call sherd_write(engine, tensor, "weights", start, count, SHERD_F64, values + distance * direction)
        end do
    end function

    ! An adjoint is easy to get wrong, so compare it with a finite difference.
    subroutine check_gradient()
        real(dp), parameter :: h = 1e-5_dp
        real(dp) :: adjoint, above, below
        loss = misfit(0, differentiate=.true.)
        adjoint = move(h)
        above = misfit(0, differentiate=.false.)
        adjoint = move(-2 * h)
        below = misfit(0, differentiate=.false.)
        adjoint = move(h)
        call sherd_clear_gradients(engine)
        if (rank == 0) print "(a, es22.14, a, es22.14)", "slope by the adjoint", adjoint, " and by differences", &
            (above - below) / (2 * h)
        if (.not. abs((above - below) / (2 * h) - adjoint) < 1e-6_dp * abs(adjoint)) error stop "the adjoint is wrong"
    end subroutine

    ! On flows that the network has not seen, for 12 times as long as it was trained.
    subroutine compare_runs()
        real(dp) :: plain(n, flows), closed(n, flows), errors(2, lifetime)
        integer :: step, file
        call run_fine(-100)
        plain = truth(:, :, 0)
        closed = plain
        do step = 1, lifetime
            plain = advanced(plain, .false.)
            closed = advanced(closed, .true.)
            errors(1, step) = sqrt(total(sum((plain - truth(:, :, step))**2)) / (cells * flows))
            errors(2, step) = sqrt(total(sum((closed - truth(:, :, step))**2)) / (cells * flows))
        end do
        if (rank == 0) print "(a, f6.4, a, f6.4, a)", "distance from the fine run: ", errors(1, lifetime), &
            " without the closure, ", errors(2, lifetime), " with it"
        call get_command_argument(3, text)
        if (rank == 0 .and. text /= "") then
            open (newunit=file, file=text, status="replace")
            write (file, "(i4, 2es12.4)") (step, errors(:, step), step=1, lifetime)
            close (file)
        end if
        if (.not. errors(2, lifetime) < errors(1, lifetime) / 3) error stop "the closure has not helped"
    end subroutine
end program
